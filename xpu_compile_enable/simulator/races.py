"""A race's effect, for the kernels that are written in Python. `native/races.h` has the others."""

import torch
from torch import Tensor


def with_other_last_bits(exact: Tensor) -> Tensor:
    """Scale each element by 1 - eps, 1 or 1 + eps, at random and whatever torch's seeds are."""
    unseeded = torch.Generator("cpu")
    unseeded.seed()
    steps = torch.randint(-1, 2, exact.shape, generator=unseeded, device="cpu").to(exact)
    return exact * (1 + steps * torch.finfo(exact.dtype).eps)
