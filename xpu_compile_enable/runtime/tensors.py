"""Precision, layout and slicing, as every operator needs them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from .._core import torch_private

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
MAX_PIXELS = 2**31 - 2**12  # of one channel of one image: kernels and sort keys count in int32
MOST_ELEMENTS = 2**31 - 2**16  # for a kernel that counts in int32, and rounds up to whole tiles
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def working_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype of coordinates and sums: float64 for a float64 tensor, and otherwise float32."""
    if tensor.dtype not in FLOATS:
        raise NotImplementedError(  # as the stock kernels do; it is a RuntimeError
            f"expected float16, bfloat16, float32 or float64, not {tensor.dtype}"
        )
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def is_current(device: torch.device) -> bool:
    """Whether kernels launch on this device, and Inductor's allocator allocates on it."""
    is_gpu = device.type in ("cuda", "xpu")
    return not is_gpu or getattr(torch, device.type).current_device() == device.index


def check_pixel_count(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise RuntimeError(f"one channel may have {MAX_PIXELS} pixels, not {pixels}")


def memory_order(tensor: Tensor) -> list[int] | None:
    """The dimensions from the outermost in memory to the innermost. None if there are gaps."""
    order = [*range(tensor.dim())]
    if tensor.is_contiguous():
        return order
    order.sort(key=tensor.stride, reverse=True)
    return order if tensor.permute(order).is_contiguous() else None


def is_channels_last(maps: Tensor) -> bool:
    """Whether the tensor has no gaps in memory, and the channels of a pixel lie side by side."""
    if maps.is_contiguous() or maps.dim() not in _CHANNELS_LAST:
        return False
    return maps.is_contiguous(memory_format=_CHANNELS_LAST[maps.dim()])


def looks_channels_last(maps: Tensor) -> bool:
    """Whether a stock kernel would give this input a channels_last result. Gaps are allowed.

    Our results must follow the same rule, because compiled graphs count on their strides.
    """
    if maps.is_contiguous():
        return False
    if rule := torch_private.layout_rule():  # it also takes the symbolic sizes of a trace
        return rule(maps) != torch.contiguous_format
    return maps.dim() in _CHANNELS_LAST and _strides_rise_from_the_channels(maps)


def _strides_rise_from_the_channels(maps: Tensor) -> bool:
    """Whether the strides grow in this order: channels, the sides from last to first, batch."""
    if maps.stride(1) == 0 or maps.numel() == 0:
        return False
    extent = 0
    for dim in (1, *range(maps.dim() - 1, 1, -1)):
        if maps.stride(dim) < extent:
            return False
        extent = maps.stride(dim) * maps.shape[dim]
    return maps.stride(0) >= extent != maps.stride(1)


def laid_out(maps: Tensor, channels_last: bool) -> Tensor:
    if channels_last:
        return maps.contiguous(memory_format=_CHANNELS_LAST[maps.dim()])
    return maps.contiguous()


def laid_out_as(like: Tensor, values: Tensor) -> Tensor:
    """The values in the shape, layout and dtype of `like`. They are copied only if need be."""
    values = values.reshape(like.shape)
    is_alike = (values.stride(), values.dtype) == (like.stride(), like.dtype)
    return values if is_alike else torch.empty_like(like).copy_(values)


def dense(maps: Tensor) -> tuple[Tensor, bool]:
    """The [batch, channels, ...] tensor without gaps in memory, and whether it is channels_last."""
    return (maps, True) if is_channels_last(maps) else (maps.contiguous(), False)


def overlaps(tensor: Tensor, others: Iterable[object]) -> bool:
    """Whether the storage of `tensor` shares memory with that of any tensor among `others`."""
    own = tensor.untyped_storage()
    start, storages = own.data_ptr(), [o.untyped_storage() for o in others if isinstance(o, Tensor)]
    return any(-other.nbytes() < other.data_ptr() - start < own.nbytes() for other in storages)


def slices(length: int, step: int) -> Iterator[slice]:
    step = max(step, 1)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))
