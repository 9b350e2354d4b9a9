"""Lets autograd see resizing, which torch.compile would otherwise decompose first.

The derivative of the decomposition is a slow `index_put`. Once autograd has recorded the operator,
the forward is decomposed as usual.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core import torch_private
from .._core.undo import Function, Undo
from . import private


def show_to_autograd(name: str, devices: Collection[str], undo: Undo) -> None:
    default, by_factors = map(torch_private.find_operator, (name, f"{name}.vec"))
    record = torch_private.shared_autograd_kernel(default)
    resized_sides, is_certain = private.resized_sides(), private.known_while_tracing()
    options = 0 if "nearest" in name else 1  # align_corners comes between the size and the scales

    def takes(input: Tensor, sides: Sequence[int], scales: Sequence[float | None]) -> bool:
        learns = input.requires_grad and torch.is_grad_enabled()
        if not (learns and input.device.type in devices):
            return False
        # torch's shape rule for the backward of nearest resizing fails if the input may be empty.
        if "nearest" in name and not all(is_certain(size > 0) for size in input.shape):
            return False
        return not any(map(_kernels_ignore, scales, input.shape[2:], sides))

    def with_sides(original: Function, input: Tensor, sides: Any, *rest: Any, **named: Any) -> Any:
        if not named and takes(input, sides, rest[options:]):
            return record(input, sides, *rest)
        return original(input, sides, *rest, **named)

    def with_factors(original: Function, input: Tensor, size: Any, *rest: Any) -> Any:
        sides, scales = resized_sides(input.shape, size, rest[-1]), rest[-1] or ()
        if takes(input, sides, scales):
            return record(input, sides, *rest[:options], *scales)
        return original(input, size, *rest)

    wrap = partial(private.wrap_tracing_kernel, undo)
    wrap(default, "Autograd", with_sides)
    wrap(by_factors, "Autograd", with_factors)
    wrap(by_factors, "CompositeImplicitAutograd", with_factors)


def _kernels_ignore(scale: float | None, before: int, after: int) -> bool:
    """Whether an eager kernel may ignore the scale, which the decomposed forward never does.

    That happens if a fractional scale, such as 1.05, leaves the side unchanged or exactly doubled.
    """
    return bool(scale and scale != int(scale) and (after == before or after == 2 * before))
