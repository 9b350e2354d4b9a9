"""The kinds of row in the table: the ways in which a call of an operator can be served."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor

from .._core.undo import Function
from ..runtime.overloads import Form
from . import draws, stream
from .planning import with_plans


class Call(NamedTuple):
    form: Form
    stock: Function  # takes `args` and `kwargs`
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: tuple[Any, ...]  # all of them, in the schema's order
    keys: Any = None  # the dispatch keys below ours

    def by_name(self) -> dict[str, Any]:
        return dict(zip(self.form.names, self.inputs))


def never(*_: Any) -> bool:
    return False


def for_integers(*inputs: Any) -> bool:
    """Whether no input is a floating-point or complex tensor, number or dtype."""
    for value in inputs:
        kind = value.dtype if isinstance(value, Tensor) else value
        if isinstance(kind, torch.dtype) and (kind.is_floating_point or kind.is_complex):
            return False
        if isinstance(value, (float, complex)):
            return False
    return True


class Row(NamedTuple):
    # Gives the results. For bad arguments it may give NotImplemented, and stock then has the error.
    serve: Callable[[Call], Any]
    # Is given the inputs. Where it holds, the stock kernel has only one right answer, and serves.
    is_exact: Callable[..., bool] = never
    is_elementwise: bool = False  # so a fused kernel may take it in


def formula(function: Function, is_exact: Callable[..., bool] = never) -> Row:
    """The function is given the inputs. The `out=` and in-place forms follow from it."""
    planned = with_plans(function)

    def serve(call: Call) -> Any:
        results = (function if call.form.takes_lists else planned)(*call.inputs)
        if results is NotImplemented or not call.form.writes:
            return results
        if isinstance(results, Tensor):
            (target,) = call.form.targets(call.args, call.kwargs)
            if torch.can_cast(results.dtype, target.dtype):
                results = results.to(target.dtype)
        return call.form.deliver(results, call.args, call.kwargs)

    return Row(serve, is_exact, getattr(function, "is_elementwise", False))


def procedure(function: Function, is_exact: Callable[..., bool] = never) -> Row:
    """The function is given the inputs, and itself writes to those that the operator changes."""
    return Row(lambda call: function(*call.inputs), is_exact)


def overwritten(function: Function) -> Row:
    """Stock checks the arguments and sizes the result. The function is given that and the inputs.

    It gives the result's values, or the result itself if they are right already.
    """

    def serve(call: Call) -> Tensor:
        result = call.stock(*call.args, **call.kwargs)
        return result.copy_(function(result, *call.inputs)) if result.numel() else result

    return Row(serve)


def _draw(call: Call) -> Any:
    name = call.form.name.partition("::")[2].partition(".")[0]
    results = draws.serve(name, call.stock, call.args, call.kwargs, call.by_name())[0]
    stream.require_fresh_keys((results if isinstance(results, Tensor) else results[0]).device)
    return results


DRAWN = Row(_draw)
