"""The tensors, arrays, numbers and text within any object, each with the path that leads to it."""

from __future__ import annotations

import collections
import dataclasses
import enum
import numbers
import os
import sys
import types
from collections.abc import Iterable, Iterator, Mapping, MappingView, Sequence, Set
from typing import Any, Union

import numpy as np

# Each step is a key or an attribute's name, or the place in a sequence.
Steps = tuple[Union[str, int], ...]
Leaves = Iterator[tuple[Steps, Any]]

_PLAIN = (numbers.Number, str, bytes, bytearray, type(None), enum.Enum, range)
_NO_DATA = (type, types.ModuleType, types.FunctionType, types.MethodType)
_DEEPEST = 100


def leaves(value: Any) -> Leaves:
    """Open containers whole, a model to its tensors, and any other object to its data.

    That leaves out an object's text and private numbers, which often hold addresses and times.
    """
    return _Walk(as_pickled=False).visit((), value)


def pickled_leaves(value: Any) -> Leaves:
    """As `leaves`, but with the public attributes of models, and the public text of any object."""
    return _Walk(as_pickled=True).visit((), value)


def leaves_of_attributes(tensor: Any) -> Leaves:
    return _Walk(as_pickled=False).attributes((), tensor)


def is_tensor(leaf: Any) -> bool:
    torch = sys.modules.get("torch")  # a process that only uses NumPy has results too
    return torch is not None and isinstance(leaf, torch.Tensor)


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) or is_tensor(leaf)


def as_text(leaf: Any) -> str:
    return hex(leaf) if type(leaf) is int else ascii(leaf)  # Python refuses long decimal numbers


class _Walk:
    def __init__(self, *, as_pickled: bool) -> None:
        self._as_pickled = as_pickled
        self._opened: dict[int, Any] = {}  # holding each one keeps its id from being reused
        torch = sys.modules.get("torch")
        self._leaf_types = (*_PLAIN, torch.Tensor, torch.dtype) if torch else _PLAIN
        self._model_types = torch.nn.Module if torch else ()

    def visit(self, path: Steps, value: Any) -> Leaves:
        if isinstance(value, self._leaf_types):
            yield path, value
        elif isinstance(value, os.PathLike):
            yield path, os.fspath(value)
        elif isinstance(value, _NO_DATA) or id(value) in self._opened or len(path) > _DEEPEST:
            return
        elif hasattr(type(value), "__array_interface__"):  # NumPy's arrays, and Pillow's images
            array = np.asarray(value)
            if array.dtype.hasobject:
                yield from self.visit(path, array.tolist())
            else:
                yield path, array
        elif (members := self._members(value)) is not None:
            self._opened[id(value)] = value
            for step, member in members:
                yield from self.visit((*path, step), member)
            if self._as_pickled and isinstance(value, self._model_types):
                for name, module in value.named_modules():
                    yield from self.attributes((*path, name) if name else path, module)
            del self._opened[id(value)]  # only a cycle is cut short: a container may occur twice
        else:
            yield from self.attributes(path, value)

    def attributes(self, path: Steps, value: Any) -> Leaves:
        self._opened[id(value)] = value
        for name, member in self._attributes(value).items():
            for inner_path, leaf in self.visit((*path, name), member):
                is_data = self._as_pickled or isinstance(leaf, numbers.Number)
                if is_array(leaf) or (is_data and name[:1] != "_"):
                    yield inner_path, leaf

    def _members(self, value: Any) -> Iterable[tuple[str | int, Any]] | None:
        if isinstance(value, self._model_types):
            return [*value.named_parameters(), *value.named_buffers()]
        if isinstance(value, Mapping):
            return [(_step_for(key, place), value[key]) for place, key in enumerate(value)]
        if isinstance(value, (Sequence, MappingView, collections.deque)):
            return enumerate(value)  # type: ignore[arg-type]
        if isinstance(value, Set):
            return enumerate(sorted(value, key=lambda member: str([*leaves(member)])))
        if isinstance(value, types.SimpleNamespace):
            return vars(value).items()
        if dataclasses.is_dataclass(value):
            return [(f.name, getattr(value, f.name, None)) for f in dataclasses.fields(value)]
        return None

    def _attributes(self, value: Any) -> dict[str, Any]:
        if self._as_pickled and isinstance(value, self._model_types):
            state = value.__getstate__()  # which leaves out what is not saved
            members = ("_parameters", "_buffers", "_modules")  # which have been visited
            return {name: member for name, member in _items(state) if name not in members}
        slots = (
            name
            for kind in type(value).__mro__
            for name, member in vars(kind).items()
            if isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(kind)
        )
        return {
            **getattr(value, "__dict__", {}),
            **{name: getattr(value, name, None) for name in slots},
        }


def _step_for(key: Any, place: int) -> str | int:
    if isinstance(key, (str, numbers.Number)):
        return str(key)
    is_plain = isinstance(key, tuple) and all(isinstance(each, _PLAIN) for each in key)
    return repr(key) if is_plain else place


def _items(state: Any) -> Iterable[tuple[str, Any]]:
    return state.items() if isinstance(state, dict) else [("state", state)]
