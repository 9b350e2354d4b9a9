"""A fault of each kind, for a model's forward to call. PLANT names the one that is wanted."""

import os

import torch

PLANT = os.environ.get("PLANT")


@torch.library.custom_op("planted::copy", mutates_args=())
def copy(values: torch.Tensor) -> torch.Tensor:
    result = values.contiguous().clone()
    result.view(-1).view(torch.int32)[0] ^= PLANT == "kernel"
    return result


copy.register_autograd(lambda context, gradient: gradient)


def disturb(values):
    """Call it once the first optimizer step is done."""
    values = copy(values)  # kernel
    generator = torch.Generator().manual_seed(int(PLANT == "random-state"))
    noise = torch.rand(8, generator=generator)  # random-state
    scale = torch.tensor([1.0, 2.0] if PLANT == "data" else [2.0, 1.0])  # data
    values = values.abs() if PLANT == "control-flow" else values.neg()  # control-flow
    return values * scale[0].item() + noise[0].item()
