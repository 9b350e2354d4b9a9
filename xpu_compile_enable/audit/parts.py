"""A very large call is judged on its batch's first and last members, if they are independent."""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

import psutil
import torch
from torch import Tensor

from . import effects, rounding
from .calls import BoundCall, on_host, tensors_in, values_of
from .findings import CannotJudge

MOST_ELEMENTS = 2**24
MOST_MULTIPLICATIONS = 2**34
_BYTES_PER_ELEMENT = 40  # on the host: the input, its float64 and shaken copies, and the noise

# The arguments whose first dimension is the batch.
_BATCHED = {
    "convolution": ("input",),
    "convolution_backward": ("grad_output", "input"),
    "mm": ("self",),
    "addmm": ("self", "mat1"),
    "torchvision::roi_align": ("rois",),
    "torchvision::roi_pool": ("rois",),
}
# For these and for pointwise operators, that is every tensor which is not broadcast over the batch.
_ALL_BATCHED = re.compile(
    r"bmm|baddbmm|_to_copy|copy_|fill_|zero_|clone|_scaled_dot_product_.*|attention.*"
    r"|grid_sampler_.*|.*_pool[23]d.*|_?upsample_\w+\dd(_aa)?|re\w+_pad[23]d.*|_(log_)?softmax.*"
)


class Part(NamedTuple):
    batch: int
    members: list[int]
    names: tuple[str, ...] | None  # of the batched arguments; None for all
    dimensions: int  # of a batched tensor, unless it is named

    def of(self, tensor: Tensor) -> Tensor:
        """This part of a tensor, on the host. Only these members leave the device."""
        first = len(self.members) // 2
        ends = tensor[:first], tensor[self.batch - len(self.members) + first :]
        return torch.cat([on_host(end) for end in ends])

    def of_argument(self, name: str, leaf: Any) -> Any:
        leaf = values_of(leaf)
        is_batched = (
            isinstance(leaf, Tensor)
            and (self.names is None or name in self.names)
            and (leaf.dim() == self.dimensions or name in ("rois", "draws"))
            and len(leaf) == self.batch
        )
        return self.of(leaf) if is_batched else on_host(leaf)

    def with_others_zeroed(self, tensor: Tensor) -> Tensor:
        first = len(self.members) // 2
        zeroed = tensor.clone()
        zeroed[first : self.batch - len(self.members) + first] = 0
        return zeroed


def summed_results(call: BoundCall, part: Part) -> tuple[str, list[int]]:
    """A backward's gradient argument, and the numbers of the results that sum it over the batch."""
    if call.name == "convolution_backward":
        return "grad_output", [1, 2]
    if call.get("mask_needs_grad") and len(call.get("mask")) < part.batch:
        return "grad", [3]
    return "", []


def size_of(call: BoundCall, results: list[Any]) -> float:
    """The work of the reference, as a multiple of what is done whole."""
    multiplications = rounding.multiplications(call, results)
    return max(_elements(call, results) / MOST_ELEMENTS, multiplications / MOST_MULTIPLICATIONS)


def _elements(call: BoundCall, results: list[Any]) -> int:
    """The elements of the largest tensor that the reference makes."""
    sizes = [tensor.numel() for tensor in call.tensors() + tensors_in(results)]
    if effects.is_fused_attention(call):
        sizes.append(math.prod(call.get("query").shape[:-1]) * call.get("key").shape[-2])
    return max(sizes, default=0)


def choose(call: BoundCall, results: list[Any]) -> Part | None:
    """The part of the batch to judge. None if the call is small enough, or cannot be divided."""
    size, names = size_of(call, results), _BATCHED.get(call.name)
    first = call.get("input") if names and "input" in names else results[0]
    if size <= 1 or not isinstance(first, Tensor) or not first.dim() or len(first) < 2:
        return None
    if not (
        names or torch.Tag.pointwise in call.function.tags or _ALL_BATCHED.fullmatch(call.name)
    ):
        return None
    if "softmax" in call.name and call.get("dim") % first.dim() == 0:
        return None
    batch = len(first)
    count = max(1, int(batch / size))
    members = [*range(count // 2), *range(batch - count + count // 2, batch)]
    return Part(batch, members, names, first.dim())


def require_host_memory(elements: float) -> None:
    if (
        elements > MOST_ELEMENTS
        and elements * _BYTES_PER_ELEMENT > psutil.virtual_memory().available
    ):
        raise CannotJudge("its reference needs more memory than the host has free")
