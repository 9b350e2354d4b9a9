"""Records one call of a function in this process, for `assert_repeatable`."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable

import numpy as np
import torch

from ..records import events, record
from . import _torch_private, hooks
from .recorder import Recorder


def record_call(function: Callable[..., Any], args: tuple[Any, ...], folder: Path) -> record.Record:
    function, args = _copies(function, args)
    recorder = Recorder(record.events_file(folder, "main"))
    torch.clear_autocast_cache()  # or the second call would skip the first one's casts
    with hooks.recording(recorder):
        result = function(*args)
    recorder.add_values(events.RETURNED, [_comparable(result)], _definition_of(function))
    return record.pack(folder, {"main": recorder.finish()}, options={})


def _comparable(value: Any) -> Any:
    """As nested lists of tensors and plain values, which is what a record keeps."""
    if isinstance(value, (torch.Tensor, str)):
        return value
    if isinstance(value, (bytes, bytearray)):
        return value.hex()
    if hasattr(value, "__array_interface__"):  # NumPy's arrays and numbers, and Pillow's images
        array = np.asarray(value)
        content = _comparable(array.tolist()) if array.dtype.hasobject else array.tobytes().hex()
        return [array.shape, content]
    if isinstance(value, Mapping):
        return _comparable(list(value.items()))
    if isinstance(value, Set):
        return sorted(map(_comparable, value), key=repr)
    if isinstance(value, Sequence):
        return [*map(_comparable, value)]
    if isinstance(value, SimpleNamespace):
        return _comparable(vars(value))
    if dataclasses.is_dataclass(value):
        return [_comparable(getattr(value, f.name, None)) for f in dataclasses.fields(value)]
    return value


def _copies(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """So that both calls start alike, even if the function trains the model that it is given."""
    in_a_graph = {  # which deepcopy refuses
        id(leaf): leaf.detach().clone().requires_grad_()
        for leaf in _torch_private.leaves(args)
        if isinstance(leaf, torch.Tensor) and not leaf.is_leaf
    }
    try:
        if isinstance(function, torch.nn.Module):
            return copy.deepcopy((function, args), in_a_graph)
        return function, copy.deepcopy(args, in_a_graph)
    except Exception as error:
        raise TypeError(
            f"assert_repeatable gives each call its own copy of the arguments, but one cannot be "
            f"copied ({error}). Bind that one with functools.partial, and the calls will share it."
        ) from error


def _definition_of(function: Callable[..., Any]) -> events.Site:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return events.Site(code.co_filename, code.co_firstlineno) if code else events.Site()
