"""The simulated XPU has no Triton, so tests say which answer torch is to get."""

import torch._dynamo.utils


def pretend_triton(monkeypatch, present):
    monkeypatch.setattr(torch._dynamo.utils, "has_triton", lambda: present)
