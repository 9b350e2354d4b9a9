"""The tensors, arrays, numbers and text within any object, each with the path that leads to it."""

from __future__ import annotations

import collections
import dataclasses
import enum
import numbers
import os
import types
from collections.abc import Iterable, Iterator, Mapping, MappingView, Sequence, Set
from typing import Any

import numpy as np
import torch
from torch import Tensor

_PLAIN = (numbers.Number, str, bytes, bytearray, type(None), enum.Enum, torch.dtype, range)
_NO_DATA = (type, types.ModuleType, types.FunctionType, types.MethodType)
_DEEPEST = 100


def leaves(value: Any, *, open_tensor: bool = False) -> Iterator[tuple[str, Any]]:
    """Containers are opened whole. Of any other object's attributes, only the data is taken.

    That leaves out its text and its private numbers, which often hold addresses and times.
    With `open_tensor`, `value` is a tensor whose attributes are wanted.
    """
    walk = _Walk()
    return walk.attributes("", value, 0) if open_tensor else walk.visit("", value, 0)


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, (Tensor, np.ndarray))


def as_tensor(leaf: Any) -> Tensor:
    """A leaf's bytes, so that any leaf can be fingerprinted."""
    if isinstance(leaf, Tensor):
        return leaf
    content = leaf.tobytes() if isinstance(leaf, np.ndarray) else b""
    described = (leaf.shape, leaf.dtype) if isinstance(leaf, np.ndarray) else as_text(leaf)
    return torch.frombuffer(bytearray(f"{described}.".encode()) + content, dtype=torch.uint8)


def as_text(leaf: Any) -> str:
    return hex(leaf) if type(leaf) is int else ascii(leaf)  # Python refuses long decimal numbers


class _Walk:
    def __init__(self) -> None:
        self._opened: dict[int, Any] = {}  # holding each one keeps its id from being reused

    def visit(self, path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
        if isinstance(value, (Tensor, *_PLAIN)):
            yield path, value
        elif isinstance(value, os.PathLike):
            yield path, os.fspath(value)
        elif isinstance(value, _NO_DATA) or id(value) in self._opened or depth > _DEEPEST:
            return
        elif hasattr(type(value), "__array_interface__"):  # NumPy's arrays, and Pillow's images
            array = np.asarray(value)
            if array.dtype.hasobject:
                yield from self.visit(path, array.tolist(), depth + 1)
            else:
                yield path, array
        elif (members := _members(value)) is not None:
            self._opened[id(value)] = value
            for key, member in members:
                yield from self.visit(f"{path}[{key}]", member, depth + 1)
            del self._opened[id(value)]  # only a cycle is cut short: a container may occur twice
        else:
            yield from self.attributes(path, value, depth)

    def attributes(self, path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
        self._opened[id(value)] = value
        for name, member in _attributes(value).items():
            for inner_path, leaf in self.visit(f"{path}.{name}", member, depth + 1):
                if is_array(leaf) or (isinstance(leaf, numbers.Number) and name[:1] != "_"):
                    yield inner_path, leaf


def _members(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, torch.nn.Module):
        return [*value.named_parameters(), *value.named_buffers()]
    if isinstance(value, Mapping):
        return [
            (repr(key) if isinstance(key, (str, numbers.Number)) else place, member)
            for place, (key, member) in enumerate(value.items())
        ]
    if isinstance(value, (Sequence, MappingView, collections.deque)):
        return enumerate(value)  # type: ignore[arg-type]
    if isinstance(value, Set):
        return enumerate(sorted(value, key=lambda member: str([*leaves(member)])))
    if isinstance(value, types.SimpleNamespace):
        return vars(value).items()
    if dataclasses.is_dataclass(value):
        return [(f.name, getattr(value, f.name, None)) for f in dataclasses.fields(value)]
    return None


def _attributes(value: Any) -> dict[str, Any]:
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
