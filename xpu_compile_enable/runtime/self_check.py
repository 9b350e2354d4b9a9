"""Compares a primitive's Triton form with its plain one, on a small example that is not random."""

from __future__ import annotations

import math
from typing import Any, Callable

import torch
from torch import Tensor

# As fractions of the largest expected value. The half types are allowed one rounding.
_TOLERANCES = {torch.float16: 2e-3, torch.bfloat16: 2e-2}


def passes(
    triton: Callable[..., Any],
    plain: Callable[..., Any],
    example: tuple[Any, ...],
    device: torch.device,
    *,
    exactly: bool = False,
) -> bool:
    # Twice, since a kernel's later launches take a shorter way than its first.
    results = [triton(*copied(example, device)) for _ in range(2)]
    # The plain form runs on the CPU. On the device, a dozen stock kernels would have to load.
    expected = plain(*example)
    return all((_are_identical if exactly else _agree)(result, expected) for result in results)


def copied(example: tuple[Any, ...], device: torch.device) -> list[Any]:
    """The example on the device, with the same strides. On CUDA, the host does not wait."""

    def copy(tensor: Tensor) -> Tensor:
        memory = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)
        memory = memory.to(device, non_blocking=device.type == "cuda", copy=True)
        return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    return [copy(value) if isinstance(value, Tensor) else value for value in example]


def _are_identical(actual: Any, expected: Any) -> bool:
    """Devices give NaN different bits."""
    if isinstance(expected, tuple):
        return all(map(_are_identical, actual, expected))
    actual = actual.cpu()
    is_same = (actual == expected) & (actual.signbit() == expected.signbit())
    return bool((is_same | (actual.isnan() & expected.isnan())).all())


def _agree(actual: Any, expected: Any) -> bool:
    if isinstance(expected, tuple):
        return all(map(_agree, actual, expected))
    if not expected.is_floating_point():
        return torch.equal(actual.cpu(), expected)
    allowed = _TOLERANCES.get(expected.dtype, 1e-4) * float(expected.abs().max())
    return torch.allclose(actual.cpu(), expected, rtol=0, atol=allowed)


def wave(dtype: torch.dtype, *shape: int, channels_last: bool = False) -> Tensor:
    """A tensor of varied values for an example, made without a random generator."""
    values = torch.arange(math.prod(shape), dtype=torch.float32).sin().view(shape).to(dtype)
    return values.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else values
