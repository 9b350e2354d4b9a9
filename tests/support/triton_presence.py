"""The simulated XPU has no Triton, so a test chooses what `has_triton()` tells torch."""

import torch._dynamo.utils


def pretend_triton(monkeypatch, present):
    monkeypatch.setattr(torch._dynamo.utils, "has_triton", lambda: present)
