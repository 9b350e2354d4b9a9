"""Train the models named on the command line; report each one's weights, or what stopped it."""

import json
import sys

import torch
from training import train

from xpu_compile_enable.testing import simulate_xpu


def outcome(name):
    try:
        return train(name, torch.device("xpu"), small=True, steps=3)["hash"]
    except RuntimeError as error:
        return f"error: {error}"


simulate_xpu()
determinism, *names = sys.argv[1:]
torch.use_deterministic_algorithms(determinism == "on")
print(json.dumps({name: outcome(name) for name in names}))
