"""Gives an operator an alias that the compiler does not know, and so can only call.

The call then reaches the dispatcher as it does in eager mode, and our kernel serves it.
"""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from .._core import torch_private
from .._core.undo import Function
from ..ops.family import Family, Operator
from ..runtime.tensors import laid_out

NAMESPACE = "_xpu_compile_enable"

# Never undone: compiled code may outlive disable().
_library = torch.library.Library(NAMESPACE, "FRAGMENT")
# Any strides will do, so Inductor need not copy an input, such as an expanded index.
_TAGS = [torch.Tag.flexible_layout] if hasattr(torch.Tag, "flexible_layout") else []


def _each(function: Function, results: Any) -> Any:
    return function(results) if isinstance(results, Tensor) else tuple(map(function, results))


def traced_name(row: Operator) -> str:
    """A traced graph holds `put` for `put_`."""
    return row.name.removesuffix("_")


def alias_of(family: Family, row: Operator) -> Function:
    qualified_name = traced_name(row)
    if not row.compiled.channels_last_if:
        return _alias(qualified_name, False)
    gives_channels_last = getattr(family.module, row.compiled.channels_last_if)
    aliases = [_alias(qualified_name, channels_last) for channels_last in (False, True)]
    return lambda input, *args: aliases[gives_channels_last(input)](input, *args)


@cache
def _alias(qualified_name: str, channels_last: bool) -> Any:
    """Define the alias. Inductor must know its results' strides, so they get one fixed layout."""
    stock = torch_private.find_operator(qualified_name)
    schema = torch_private.schema_of(qualified_name)
    name = qualified_name.partition("::")[2].replace(".", "_") + "_channels_last" * channels_last
    argument_names = [argument.name for argument in schema.arguments]
    lay_out = partial(laid_out, channels_last=channels_last)

    def run(*args: Any, **kwargs: Any) -> Any:
        return _each(lay_out, stock(*args, **kwargs))

    def shapes(*args: Any, **kwargs: Any) -> Any:
        if "input_size" in argument_names:  # torch's shape rule would refuse a dynamic size
            return args[0].new_empty(args[argument_names.index("input_size")])
        return _each(lambda result: lay_out(result.new_empty(result.shape)), stock(*args, **kwargs))

    _library.define(name + "".join(str(schema).partition("(")[1:]), tags=_TAGS)
    _library.impl(name, torch_private.hidden_from_dynamo(run), "CompositeExplicitAutograd")
    torch.library.register_fake(f"{NAMESPACE}::{name}", shapes, lib=_library)
    return torch_private.find_operator(f"{NAMESPACE}::{name}")
