"""One call of an operator, with its arguments by name, and copies of tensors that it overwrites."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor

from ..recording._torch_private import schema_of

OUR_NAMESPACES = ("xpu_compile_enable", "_xpu_compile_enable")
_ALIGNMENT = 256  # bytes; libraries choose their kernels by a pointer's alignment, up to this


class BoundCall(NamedTuple):
    function: Any
    arguments: dict[str, Any]  # those that were given, in the schema's order
    positional: int  # how many of them are passed by position

    @classmethod
    def of(cls, function: Any, args: Any, kwargs: dict[str, Any]) -> BoundCall:
        return cls(function, {**dict(zip(_names(function), args)), **kwargs}, len(args))

    @property
    def name(self) -> str:
        """The operator's name, without the overload, and for torch's own without the namespace."""
        return _short_name(self.function)

    def get(self, *names: str, default: Any = None) -> Any:
        """The argument that has one of these names."""
        return next((self.arguments[name] for name in names if name in self.arguments), default)

    def tensors(self) -> list[Tensor]:
        return tensors_in(list(self.arguments.values()))

    def map(self, change: Callable[[str, Any], Any]) -> BoundCall:
        """Change each argument, and each member of a list. `change` also gets the name."""
        changed = {
            name: map_leaves(functools.partial(change, name), value)
            for name, value in self.arguments.items()
        }
        return self._replace(arguments=changed)

    def given(self, **arguments: Any) -> BoundCall:
        return self._replace(arguments={**self.arguments, **arguments})

    def split(self) -> tuple[list[Any], dict[str, Any]]:
        items = list(self.arguments.items())
        return [value for _, value in items[: self.positional]], dict(items[self.positional :])

    def run(self, function: Callable[..., Any] | None = None) -> Any:
        args, kwargs = self.split()
        return (function or self.function)(*args, **kwargs)


@functools.cache
def _names(function: Any) -> list[str]:
    return [argument.name for argument in schema_of(function).arguments]


@functools.cache
def _short_name(function: Any) -> str:
    # A compiled graph calls some of torch's operators under the plugin's private namespace.
    name = re.sub(
        r"^_xpu_compile_enable::(\w+?)(_channels_last)?$", r"\1", schema_of(function).name
    )
    return name.removeprefix("aten::")


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)):
        for member in value:
            yield from leaves(member)
    else:
        yield value


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [map_leaves(change, member) for member in value]
    return change(value)


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def is_inexact(value: Any) -> bool:
    """Whether this is a tensor of a type that rounds."""
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


class Copy:
    """A tensor's values as they were, and its layout, without the gaps between its elements."""

    def __init__(self, tensor: Tensor, *, on_host: bool) -> None:
        self.device, self.shape, self.strides = tensor.device, tensor.shape, tensor.stride()
        self.offset = int(tensor.storage_offset()) % (_ALIGNMENT // tensor.element_size())
        self.is_a_part = 0 < tensor.nbytes < tensor.untyped_storage().nbytes()  # of its storage
        self.compact = unexpanded(tensor.detach()).to("cpu" if on_host else self.device, copy=True)

    @property
    def values(self) -> Tensor:
        return self.compact.expand(self.shape)

    @property
    def span(self) -> int:
        """The elements from its first to its last, with the gaps."""
        reach = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))
        return max(1 + reach, 0)

    def move_to_host(self) -> None:
        self.compact = self.compact.cpu()

    def restore(self, *, aligned: bool = False) -> Tensor:
        """A new tensor like the original: on its device, with its strides and its alignment."""
        offset = 0 if aligned else self.offset
        memory = self.compact.new_empty(offset + self.span, device=self.device)
        tensor = memory.as_strided(self.shape, self.strides, offset)
        unexpanded(tensor).copy_(self.compact)
        return tensor


def unexpanded(tensor: Tensor) -> Tensor:
    sizes = [size if step else min(size, 1) for size, step in zip(tensor.shape, tensor.stride())]
    return tensor.as_strided(sizes, tensor.stride())


def values_of(leaf: Any) -> Any:
    return leaf.values if isinstance(leaf, Copy) else leaf


def restored(leaf: Any) -> Any:
    return leaf.restore() if isinstance(leaf, Copy) else leaf


def on_host(leaf: Any) -> Any:
    """The same argument for the CPU. A tensor that is there already is not copied."""
    leaf = values_of(leaf)
    if isinstance(leaf, Tensor):
        return leaf.detach().cpu().resolve_conj().resolve_neg()
    return torch.device("cpu") if isinstance(leaf, torch.device) else leaf
