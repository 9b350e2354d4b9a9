"""Which calls are judged: the first of each kind, and a few later ones."""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor

from ..recording.fingerprint import is_dense
from .calls import tensors_in

_THOROUGH_STEPS = 2
_CHEAP = 2**18  # elements in a call's largest tensor
# The later calls of a kind that are judged too, since a fault may depend on the values.
_LATER_IF_COSTLY = (16, 256, 65536)
_LATER_IF_CHEAP = (2, 4, *_LATER_IF_COSTLY)
_VECTOR = 16  # bytes that a kernel loads at once, if the address allows
_LARGEST_OPTION = 16  # a larger integer is taken for a size


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    rest: Hashable


def _key(value: Any) -> Hashable:
    """A hashable description of an argument.

    It holds no tensor, so that a compiled graph can free its inputs.
    """
    if isinstance(value, (list, tuple)):
        return tuple(map(_key, value))
    if isinstance(value, Tensor):
        shape, strides = (value.shape, value.stride()) if is_dense(value) else ((), ())
        offset = value.storage_offset() * value.element_size() if is_dense(value) else 0
        start = "unaligned" if offset % _VECTOR else "aligned" if offset else "first"
        return _Layout(shape, strides, (value.dtype, value.device, value.layout, start))
    if isinstance(value, float) and math.isnan(value):
        return "nan"  # NaN is not equal to itself
    plain = (int, float, complex, str, torch.dtype, torch.device, torch.memory_format)
    return value if isinstance(value, plain) else type(value).__name__


def _is_shape(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(size, int) for size in value)


def _without_fractions(key: Any) -> Hashable:
    """The key, without floats such as a learning rate.

    Kernels have special cases for such numbers as 0.5 and 2, and none for a learning rate.
    """
    if type(key) is tuple:
        return tuple(map(_without_fractions, key))
    return float if isinstance(key, float) and not (2 * key).is_integer() else key


def _roughly(key: Any) -> Hashable:
    """The key, with sizes to within a factor of two, and only the order of the strides."""
    if isinstance(key, _Layout):
        order = sorted(range(len(key.strides)), key=key.strides.__getitem__)
        return _roughly(tuple(key.shape)), tuple(order), key.rest
    if isinstance(key, tuple):
        return tuple(map(_roughly, key))
    is_size = isinstance(key, int) and key > _LARGEST_OPTION
    return (int, key.bit_length()) if is_size else _without_fractions(key)


class Kind:
    """An operator or a graph, with the shapes, layouts, types and options of its arguments."""

    def __init__(self, function: Hashable, values: list[Any], settings: Hashable = None) -> None:
        self._head = function, settings, torch.are_deterministic_algorithms_enabled()
        self.exact = self._head, _key(values)
        # A factory such as `zeros` takes no tensor, only its result's shape.
        shapes = [tensor.shape for tensor in tensors_in(values)] or filter(_is_shape, values)
        self.elements = max(map(math.prod, shapes), default=0)

    def by(self, simplify: Callable[[Any], Hashable]) -> Hashable:
        return self._head, simplify(self.exact[1])


class Kinds:
    def __init__(self) -> None:
        self._seen: set[Hashable] = set()
        self._first_steps: dict[Hashable, int] = {}
        self._rough: set[Hashable] = set()
        self._calls: collections.Counter[Hashable] = collections.Counter()

    def is_known(self, kind: Kind, step: int) -> bool:
        """Whether a call of this kind was judged.

        A fraction that changes with each step, as Adam's step size does, makes no new kind.
        """
        if kind.exact in self._seen:
            return True
        return self._first_steps.get(kind.by(_without_fractions), step) < step

    def is_due_again(self, kind: Kind) -> bool:
        """Count a call of this kind, and say whether it is one of the later ones to judge."""
        key = kind.by(_without_fractions)
        self._calls[key] += 1
        return self._calls[key] in (_LATER_IF_COSTLY if kind.elements > _CHEAP else _LATER_IF_CHEAP)

    def is_like_a_known_one(self, kind: Kind, step: int) -> bool:
        """Whether the call is late and costly, and has nearly the sizes of one that was judged.

        A detector has new sizes in every step.
        """
        return (
            step >= _THOROUGH_STEPS and kind.elements > _CHEAP and kind.by(_roughly) in self._rough
        )

    def add(self, kind: Kind, step: int) -> None:
        self._seen.add(kind.exact)
        self._first_steps.setdefault(kind.by(_without_fractions), step)
        self._rough.add(kind.by(_roughly))
