"""Train the models named on the command line; report each one's weights, or what stopped it."""

import json
import sys

import torch
from training import train

import xpu_compile_enable as xce
from xpu_compile_enable.testing import simulate_xpu


def outcome(name, *, determinism):
    torch.use_deterministic_algorithms(determinism)
    try:
        return train(name, torch.device("xpu"), small=True, steps=2)["hash"]
    except RuntimeError as error:
        return f"error: {error}"


simulate_xpu()
report = {name: {"ours": outcome(name, determinism=True)} for name in sys.argv[1:]}
xce.disable()
for name, outcomes in report.items():
    outcomes.update(stock=outcome(name, determinism=True), off=outcome(name, determinism=False))
print(json.dumps(report))
