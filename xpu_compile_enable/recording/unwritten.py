"""Memory that nobody wrote. Each of two runs fills it with another value, so that a read shows.

Copying such memory is no read: the copy counts as unwritten too.
"""

from __future__ import annotations

import weakref
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor

from ..hooks import callers
from ..records.events import Site
from . import _torch_private
from .fingerprint import is_dense

# For the two runs. The floats are exact in 16 bits, and rare in real data. The integers are
# valid as indices, so that the program lives to report the read.
_FLOATS = (46.75, -38.25)
_INTEGERS = (0, 1)
_FLOAT_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Allocation(NamedTuple):
    site: Site
    fill: int
    holds_floats: bool
    is_untouched: bool = True  # by operators. NumPy or a bare kernel may have written it


_allocations: weakref.WeakKeyDictionary[Any, Allocation] = weakref.WeakKeyDictionary()


def allocate(function: Any, args: Any, kwargs: Any, fill: int, site: Callable[[], Site]) -> Any:
    """Call `empty`, `resize_` or one of their kin, and fill the memory that is new."""
    old = [t for t in (*args[:1], kwargs.get("out")) if isinstance(t, Tensor) and is_dense(t)]
    sizes = {id(tensor): tensor.untyped_storage().nbytes() for tensor in old}
    result = function(*args, **kwargs)
    if _torch_fills() or not is_dense(result):
        return result
    storage, kept = result.untyped_storage(), sizes.get(id(result), 0)
    if storage.nbytes() > kept:
        width, holds_floats = result.element_size(), result.dtype in _FLOAT_TYPES
        first = -(-kept // width)
        new = result.as_strided((storage.nbytes() // width - first,), (1,), first)
        if new.dtype.is_floating_point and not holds_floats:
            new = new.view(torch.uint8)
        new.fill_((_FLOATS if holds_floats else _INTEGERS)[fill])
        # A softmax would cancel a constant, and a sum may cancel mixed signs: each run gets one.
        if holds_floats and fill == 0:
            for period in (2, 3, 7):  # so that a matrix's columns are not constant either
                new[::period].neg_()
        _allocations[storage] = Allocation(site(), fill, holds_floats, is_untouched=not kept)
    return result


def within(tensor: Tensor) -> Allocation | None:
    """The allocation of unwritten memory that this tensor still holds, if it holds any."""
    if not _allocations or not is_dense(tensor):
        return None
    storage = tensor.untyped_storage()
    allocation = _allocations.get(storage)
    if allocation is None or _holds_fill(tensor, allocation):
        return allocation
    if tensor.nbytes == storage.nbytes() and tensor.is_contiguous():
        _allocations.pop(storage, None)
    return None


def is_all_unwritten(tensor: Tensor) -> bool:
    """Whether a tensor of floats holds the fill everywhere, which real values do not."""
    allocation = within(tensor)
    if not (allocation and allocation.holds_floats and tensor.dtype in _FLOAT_TYPES):
        return False
    return bool((tensor.abs() == abs(_FLOATS[allocation.fill])).all())


def left_over_within(tensor: Tensor) -> Allocation | None:
    """As `within`, but only for floats that operators have written a part of."""
    allocation = may_be_within(tensor)
    if not allocation or allocation.is_untouched or not allocation.holds_floats:
        return None
    return within(tensor) if tensor.dtype in _FLOAT_TYPES else None


def is_a_librarys_dummy(allocation: Allocation) -> bool:
    """Whether it is the input of the model that is running now, and a library left it empty.

    Libraries do that to warm a model up or to count its operations, and drop the output.
    """
    site = allocation.site
    if not (site.inner or callers.owner_of_file(site.file, "") is callers.Owner.LIBRARY):
        return False
    calls = [frame for frame in callers.frames() if frame.f_code is _torch_private.MODULE_CALL]
    inputs = calls[-1].f_locals["args"] if calls else ()
    empty = (within(each) for each in inputs if type(each) is Tensor and is_all_unwritten(each))
    return any(each and each.site == site for each in empty)


def within_part(part: Tensor, whole: Tensor) -> Allocation | None:
    """As `within`, for a copy of some values of a larger tensor."""
    allocation = may_be_within(whole)
    is_telling = allocation and (allocation.holds_floats or allocation.is_untouched)
    return allocation if allocation and is_telling and _holds_fill(part, allocation) else None


def may_be_within(tensor: Tensor) -> Allocation | None:
    """As `within`, by the storage alone and without a look at the values."""
    return _allocations.get(tensor.untyped_storage()) if is_dense(tensor) else None


def note_written(tensors: list[Tensor], copied_from: Allocation | None = None) -> None:
    """Note that an operator wrote these, perhaps with unwritten values among the rest."""
    if not (_allocations or copied_from):
        return
    for tensor in filter(is_dense, tensors):
        storage = tensor.untyped_storage()
        allocation = copied_from or _allocations.get(storage)
        if allocation and (copied_from or tensor.nbytes < storage.nbytes()):
            _allocations[storage] = allocation._replace(is_untouched=False)
        elif allocation:
            _allocations.pop(storage, None)


def _holds_fill(tensor: Tensor, allocation: Allocation) -> bool:
    if not tensor.numel() or not tensor.untyped_storage().nbytes():
        return False
    if allocation.holds_floats and tensor.dtype in _FLOAT_TYPES:
        return bool((tensor.abs() == abs(_FLOATS[allocation.fill])).any())
    if allocation.is_untouched and not (allocation.holds_floats or tensor.is_floating_point()):
        return bool((tensor == _INTEGERS[allocation.fill]).all())
    return True  # the fill cannot be told from real values


def _torch_fills() -> bool:
    """Whether torch itself fills new tensors, in which case a plain run repeats too."""
    settings: Any = torch.utils.deterministic
    return torch.are_deterministic_algorithms_enabled() and settings.fill_uninitialized_memory
