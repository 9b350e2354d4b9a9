"""Finds a kernel that writes outside the view that it was given."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..portable.suspension import resumed
from . import parts
from .calls import BoundCall, Copy, restored, unexpanded

_MARGIN = 256  # bytes on each side of the view, which keeps its alignment
_FILL = 0x5A


def elements_written_outside(call: BoundCall) -> int:
    """Run the call again with a known pattern around and within each view, and count the damage.

    The arguments that the call changes are copies. The device itself only runs the call, since its
    own ways to fill or copy a view may be the faulty ones.
    """
    fences: list[_Fence] = []

    def fenced(_: str, leaf: Any) -> Any:
        if not (isinstance(leaf, Copy) and leaf.is_a_part):
            return restored(leaf)
        fences.append(_Fence(leaf))
        return fences[-1].view

    fenced_call = call.map(fenced)
    with resumed():
        fenced_call.run()
    return sum(fence.damage() for fence in fences)


class _Fence:
    def __init__(self, copy: Copy) -> None:
        width = copy.compact.element_size()
        self._copy, self._start = copy, _MARGIN // width + copy.offset
        elements = self._start + copy.span + _MARGIN // width
        parts.require_host_memory(elements)
        self._pattern = torch.full([elements * width], _FILL, dtype=torch.uint8, device="cpu")
        memory = self._pattern.clone()
        unexpanded(self._view_of(memory)).copy_(copy.compact)
        self._memory = memory.to(copy.device)
        self.view = self._view_of(self._memory)

    def damage(self) -> int:
        memory = self._memory.cpu()
        unexpanded(self._view_of(memory)).copy_(unexpanded(self._view_of(self._pattern)))
        return int((memory != _FILL).view(-1, self.view.element_size()).any(1).sum())

    def _view_of(self, memory: Tensor) -> Tensor:
        copy = self._copy
        return memory.view(copy.compact.dtype).as_strided(copy.shape, copy.strides, self._start)
