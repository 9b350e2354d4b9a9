"""The stock kernels' error for an in-place call whose target shares memory with an argument."""

from __future__ import annotations

from torch import Tensor


def refuse_overlap(target: Tensor, *arguments: Tensor) -> None:
    """Raise where stock does. It misses some overlaps, and for those the caller must copy first."""
    if any(argument is target or _plainly_overlap(target, argument) for argument in arguments):
        raise RuntimeError(
            "unsupported operation: some elements of the input tensor and the written-to tensor "
            "refer to a single memory location. Please clone() the tensor before performing the "
            "operation."
        )


def _plainly_overlap(one: Tensor, other: Tensor) -> bool:
    """As in stock, only tensors that have the same storage and no gaps are compared."""
    if one.untyped_storage() is not other.untyped_storage():
        return False
    if not (_has_no_gaps(one) and _has_no_gaps(other)):
        return False
    starts = [int(tensor.storage_offset()) * tensor.itemsize for tensor in (one, other)]
    return max(starts) < min(starts[0] + one.nbytes, starts[1] + other.nbytes)


def _has_no_gaps(tensor: Tensor) -> bool:
    by_stride = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor.permute(by_stride).is_contiguous()
