"""The foreach operators. Each has the bits of the operator of the same name, tensor by tensor."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.torch_private import find_operator
from ..._core.undo import Function
from .. import fusing
from ..routes import route_for
from ..rows import Call
from . import arithmetic

Inputs = tuple[Any, ...]

_METHODS = {"maximum": "clamp_min", "minimum": "clamp_max"}
_ONE_STEP = ("add", "sub", "mul")
_LARGEST = torch.finfo(torch.float32).max
_REDUCTIONS = ("max", "norm")
_JOINED, _MOST_JOINED = 2**18, 128  # elements of one tensor, and tensors
# The optimizers' operators, as functions that take their numbers as tensors.
_FUSED: dict[str, Function] = {
    **{name: getattr(torch, name) for name in ("mul", "div", "sqrt", "lerp", "maximum", "minimum")},
    **{name: getattr(arithmetic, name) for name in ("add", "sub", "addcmul", "addcdiv")},
}


def for_each(call: Call) -> list[Tensor] | None:
    name, given = call.form.name.partition("_foreach_")[2].partition(".")[0], call.by_name()
    if isinstance(given.get("scalars"), Tensor):
        given["scalars"] = given["scalars"].tolist()
    lengths = {len(value) for value in given.values() if isinstance(value, list)}
    if len(lengths) != 1 or 0 in lengths:
        return NotImplemented
    if name.removesuffix("_") in _ONE_STEP and _is_one_step(call.form.in_place, given):
        return call.stock(*call.args, **call.kwargs)
    results = each(name, *given.values())
    return None if call.form.in_place else results


def _is_one_step(in_place: bool, given: dict[str, Any]) -> bool:
    """Whether each element takes a single operation of IEEE 754, which the stock kernel has too."""
    first, other, *_ = given.values()
    others = other if isinstance(other, list) else [other]
    if isinstance(others[0], Tensor):
        is_float32 = {tensor.dtype for tensor in others} == {torch.float32}
    else:
        is_float32 = all(
            type(number) in (int, float) and abs(number) < _LARGEST for number in others
        )
    is_float32 = is_float32 and {tensor.dtype for tensor in first} == {torch.float32}
    # On the CPU, the stock kernel would call ours for each tensor.
    is_plain = is_float32 and not first[0].is_cpu and given.get("alpha", 1) == 1
    return is_plain and not (in_place and _depend_on_each_other(first, other))


def each(name: str, *columns: Any) -> list[Tensor]:
    """A column is a list, or one value for all calls. A name that ends in "_" works in place."""
    name, in_place = name.removesuffix("_"), name.endswith("_")
    if name in ("add", "sub") and len(columns) == 2:
        columns += (1,)
    calls = [*zip(*[c if isinstance(c, list) else itertools.repeat(c) for c in columns])]
    if name in _REDUCTIONS or (in_place and _depend_on_each_other(*columns)):
        return [_one(name, in_place, *inputs) for inputs in calls]
    results: dict[int, Tensor] = {}
    if name in _FUSED and route_for(columns[0][0]) != "torch":
        results = fusing.run_on_lists(_FUSED[name], calls, in_place)
        torch.autograd.graph.increment_version(results.values() if in_place else ())
    rest = [place for place in range(len(calls)) if place not in results]
    groups = _joinable([calls[place] for place in rest])
    results.update(zip(rest, [x for group in groups for x in _joined(name, in_place, group)]))
    return [results[place] for place in range(len(calls))]


def _depend_on_each_other(changed: list[Tensor], *others: Any) -> bool:
    """Whether a call uses a tensor that another one changes."""
    own = [*map(Tensor.data_ptr, changed)]
    written = set(own)
    for column in others:
        if isinstance(column, Tensor):
            column = [column] * len(own)
        if isinstance(column, list) and isinstance(column[0], Tensor):
            used = map(Tensor.data_ptr, column)
            if any(read in written and read != mine for read, mine in zip(used, own)):
                return True
    return len(written) < len(own)


def _joinable(calls: Sequence[Inputs]) -> Iterator[list[Inputs]]:
    """Runs of calls that can be one call, on their tensors laid end to end."""

    def likeness(inputs: Inputs) -> Any:
        tensors = [value for value in inputs if isinstance(value, Tensor)]
        first = tensors[0].shape, tensors[0].device
        are_alike = all((t.shape, t.device) == first and t.is_contiguous() for t in tensors)
        if tensors[0].numel() > _JOINED or not are_alike:
            return object()
        return [(v.dtype, v.device, not v.dim()) if isinstance(v, Tensor) else v for v in inputs]

    for _, run in itertools.groupby(calls, likeness):
        while group := [*itertools.islice(run, _MOST_JOINED)]:
            yield group


def _joined(name: str, in_place: bool, calls: list[Inputs]) -> list[Tensor]:
    if len(calls) == 1:
        return [_one(name, in_place, *calls[0])]
    columns = [*zip(*calls)]
    likes = next(column for column in columns if isinstance(column[0], Tensor))
    joined = [
        torch.cat([t.view(-1) for t in c]) if isinstance(c[0], Tensor) else c[0] for c in columns
    ]
    parts = _one(name, in_place, *joined).split([like.numel() for like in likes])
    results = [part.view(like.shape) for part, like in zip(parts, likes)]
    if in_place:
        find_operator("aten::_foreach_copy_")(likes, results)
    return [*likes] if in_place else results


def _one(name: str, in_place: bool, *inputs: Any) -> Tensor:
    if name == "norm":
        return torch.linalg.vector_norm(*inputs[:2], dtype=inputs[2])
    options = {}
    if name in ("add", "sub", "addcmul", "addcdiv"):
        options, inputs = {"alpha" if len(inputs) == 3 else "value": inputs[-1]}, inputs[:-1]
    owner, suffix = (Tensor, "_") if in_place else (torch, "")
    return getattr(owner, _METHODS.get(name, name) + suffix)(*inputs, **options)
