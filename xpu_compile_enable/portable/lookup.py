"""Finds the table's entry for an overload on torch's dispatcher."""

from __future__ import annotations

import enum
import functools
from typing import Any

from .._core import torch_private
from ..runtime.overloads import Form, inputs_of
from . import private, table
from .formulas import lists
from .rows import DRAWN, Row


class Way(enum.Enum):
    STOCK = enum.auto()
    REFUSED = enum.auto()


_FOR_EACH = Row(lists.for_each)
_OWN_KERNELS = ("CPU", "CUDA", "XPU", "CompositeExplicitAutograd")


def entry_for(form: Form, schema: Any) -> Row | Way:
    """`form` and `schema` are those of the same overload."""
    name = form.name.removeprefix("aten::")
    namespace, base = schema.name.partition("::")[0], _without_in_place(name.partition(".")[0])
    if row := table.ROWS.get(name):
        return row
    if namespace in table.REFUSED_NAMESPACES:
        return Way.REFUSED
    if namespace != "aten":
        is_python = private.is_defined_in_python(schema.name)  # so it calls served operators
        has_tensors = "Tensor" in str(schema)
        if namespace in table.STOCK_NAMESPACES or is_python or not has_tensors:
            return Way.STOCK
    elif listed := _listed_overloads(base).get(inputs_of(schema)):
        return table.ROWS.get(listed, Way.STOCK)
    elif base in table.STOCK or _is_a_view(schema) or _is_a_view_copy(base):
        return Way.STOCK
    elif base in table.DRAWS:
        # One that has no tensor to tell its device by makes an empty one, and draws into that.
        return Way.STOCK if torch_private.has_kernel(form.name, "BackendSelect") else DRAWN
    elif base.removeprefix("_foreach_") in table.FOREACH and "_foreach_" in base and not form.outs:
        return _FOR_EACH
    return Way.STOCK if only_calls_others(form.name) else Way.REFUSED


def _without_in_place(name: str) -> str:
    return name if name.endswith("__") else name.removesuffix("_")


@functools.cache
def _listed_overloads(base: str) -> dict[Any, str]:
    """The overloads of this operator that the table names one by one, by their inputs."""
    names = [name for name in _names_by_operator().get(base, ()) if private.exists(f"aten::{name}")]
    return {inputs_of(private.schema(f"aten::{name}")): name for name in names}


@functools.cache
def _names_by_operator() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in (*table.ROWS, *(name for name in table.STOCK if "." in name)):
        found.setdefault(name.partition(".")[0], []).append(name)
    return found


def _is_a_view(schema: Any) -> bool:
    """Whether it gives a view, or changes only how a tensor views its memory."""
    aliases = [result.alias_info for result in schema.returns]
    in_place = f"{schema.name}".removesuffix("_")
    if any(alias and not alias.is_write for alias in aliases):
        return True
    return in_place != schema.name and _has_a_view(in_place)


def _is_a_view_copy(base: str) -> bool:
    return base.endswith("_copy") and _has_a_view(f"aten::{base.removesuffix('_copy')}")


def _has_a_view(name: str) -> bool:
    return any(_is_a_view(schema) for schema in private.schemas(name))


def only_calls_others(name: str) -> bool:
    has_kernel = functools.partial(torch_private.has_kernel, name)
    return has_kernel("CompositeImplicitAutograd") and not any(map(has_kernel, _OWN_KERNELS))
