"""Runs a graph node by node on the CPU.

At each of the graph's outputs, it goes on from the value that the compiled code gave. So an error
does not spread beyond the first output that it reaches, and a dropout mask that is saved for the
backward pass is the one that Inductor drew.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from .. import references, rounding, ties
from ..calls import BoundCall, is_inexact, leaves, map_leaves, on_host
from ..comparing import Values
from ..findings import DRAWS, CannotJudge, reason_for
from ..rounding import Rounding, Shaker
from . import draws, extremes, sources

_EXTREMES = ("amax", "amin", "max", "min")  # a backward finds their place again by equality


class _Unknown(NamedTuple):
    """In place of a value that the reference cannot compute."""

    reason: str


class _Entitlement(NamedTuple):
    """The rounding of one node."""

    input_unit: float
    results: list[Rounding]


class GraphReference:
    def __init__(
        self,
        graph: GraphModule,
        inputs: list[Any],
        results: dict[Node, tuple[int, Tensor]],
        rules: Rounding,
        drawn: dict[str, Tensor],
        *,
        in_backward: bool,
    ) -> None:
        """`results` has the number and the compiled value of each node that is to be judged.

        `drawn` has the random numbers that are no results, by their nodes' names.
        """
        self._drawn, self._random_nodes = drawn, draws.nodes_of(graph)
        self._in_backward = in_backward
        self._graph, self._inputs, self._results, self._rules = graph, inputs, results, rules
        # `exact` fills these in as it goes.
        self.roundings: dict[int, Rounding] = {}
        self.unknown: dict[int, str] = {}  # why a result has no reference
        self.first_nan: Node | None = None
        self._near_overflow = False
        self._entitlements: dict[Node, _Entitlement] = {}
        self.shaken_results: set[int] = set()

    def exact(self) -> Values:
        for number, node, value in self._walk(references.widened, self._compute_exactly):
            if isinstance(value, Tensor):
                got = self._results[node][1]
                self.roundings[number] = self._rules._replace(
                    unit=rounding.unit_of(got.dtype) if is_inexact(got) else 0.0,
                    may_overflow=self._rules.may_overflow and self._near_overflow,
                )
                yield number, value
            else:
                self.unknown[number] = getattr(value, "reason", "the reference gives no value")

    def shaken(self, shaker: Shaker) -> Values:
        def rounded_otherwise(got: Tensor) -> Tensor:
            # The compiled code may go on from the value as it was before it was rounded.
            wide = references.widened(got)
            return shaker.shake(wide, rounding.unit_of(got.dtype)) if is_inexact(got) else wide

        def compute(node: Node, call: BoundCall) -> Any:
            return _compute_shaken(node, call, self._entitlements[node], shaker)

        for number, _, value in self._walk(references.widened, compute, rounded_otherwise):
            if isinstance(value, Tensor):
                self.shaken_results.add(number)
                yield number, value

    def in_own_types(self) -> Values:
        walk = self._walk(lambda leaf: leaf, lambda _, call: _compute(call))
        return ((number, value) for number, _, value in walk if isinstance(value, Tensor))

    def _compute_exactly(self, node: Node, call: BoundCall) -> Any:
        value = _compute(call)
        self._entitlements[node] = _entitlement(node, call, value)
        for number, result in enumerate(leaves(value)):
            if is_inexact(result) and result.numel() and not call.function.is_view:
                largest = result.abs().max().item()
                if math.isnan(largest) and self.first_nan is None and "empty" not in call.name:
                    self.first_nan = node
                if sources.declared_type(node, number) == torch.float16:
                    self._near_overflow |= largest >= rounding.NEAR_FLOAT16_LIMIT
        return value

    def _walk(
        self,
        convert: Callable[[Any], Any],
        compute: Callable[[Node, BoundCall], Any],
        adopt: Callable[[Tensor], Tensor] | None = None,
    ) -> Iterator[tuple[int, Node, Any]]:
        nodes = [node for node in self._graph.graph.nodes if node.op != "output"]
        last_users = {used: node for node in nodes for used in node.all_input_nodes}
        values: dict[Node, Any] = {}
        inputs = iter(self._inputs)
        for node in nodes:
            if node.op == "placeholder":
                value = convert(on_host(next(inputs)))
            elif node.op == "get_attr":
                value = convert(on_host(attrgetter(str(node.target))(self._graph)))
            elif node.name in self._drawn:
                value = convert(self._drawn[node.name])
            elif node in self._random_nodes:
                value = _Unknown(DRAWS)
            else:
                value = _evaluate(node, values, convert, compute, self._in_backward)
            if node in self._results:
                number, got = self._results[node]
                yield number, node, value
                value = (adopt or convert)(got)
            if node in last_users:
                values[node] = value
            for used in node.all_input_nodes:
                if last_users[used] is node:
                    del values[used]


def _evaluate(
    node: Node,
    values: dict[Node, Any],
    convert: Callable[[Any], Any],
    compute: Callable[[Node, BoundCall], Any],
    in_backward: bool,
) -> Any:
    for used in node.all_input_nodes:
        if isinstance(value := values[used], _Unknown):
            return (
                _Unknown("an output depends on random numbers") if value.reason == DRAWS else value
            )
    args: Any
    kwargs: Any
    args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
    function: Any = node.target
    try:
        if function is torch.ops.aten.view.dtype:  # it reads the bits of the device's own type
            own = args[0].to(sources.declared_type(node.all_input_nodes[0]))
            return convert(own.contiguous().view(args[1]))
        if in_backward and extremes.is_a_search(node):
            return extremes.search(node, *args)
        if sources.call_at(node):
            call = BoundCall.of(function, args, kwargs)
            return compute(
                node, call.map(lambda _, x: x if torch.is_tensor(x) else convert(on_host(x)))
            )
        if hasattr(function, "name"):  # such as `cond`, or a Triton kernel of the user's
            raise CannotJudge("it takes a function or a kernel")
        return function(*args, **kwargs)  # arithmetic on sizes, or picking one of several results
    except Exception as error:
        return _Unknown(f"an output depends on {sources.name_of(node)}, and {reason_for(error)}")


def _compute(call: BoundCall) -> Any:
    if call.name.startswith("as_strided") and not call.tensors()[0].is_contiguous():
        raise CannotJudge("it depends on how values lie in memory")
    if call.name in ("view", "_unsafe_view"):  # the CPU's kernels may have chosen other strides
        return call.run(torch.reshape)
    return references.compute(call)[1]


def _compute_shaken(node: Node, call: BoundCall, entitled: _Entitlement, shaker: Shaker) -> Any:
    """As a device might compute it, with every rounding that it is entitled to going some way."""
    if call.function.is_view or (call.name in _EXTREMES and len(entitled.results) == 1):
        return _compute(call)
    if torch.Tag.pointwise in call.function.tags or call.name == "prims::convert_element_type":
        value = _compute(call)
        if not is_inexact(value):
            return value
        # A result that its type can hold is not rounded. So indices that are computed in floating
        # point, as in resizing, stay where they are.
        dtype = sources.declared_type(node)
        return value.where(value.to(dtype) == value, shaker.shake(value, rounding.unit_of(dtype)))

    if not entitled.results:
        return _compute(call)
    growth = max(each.growth for each in entitled.results)

    def shake(name: str, leaf: Any) -> Any:
        if not is_inexact(leaf):
            return leaf
        shaken = shaker.shake(leaf, entitled.input_unit * growth, name)
        # Zeros that tie have to part too.
        return shaken + shaker.noise(leaf) * 1e-300 if ties.selects(call.name) else shaken

    def round_result(result: Any) -> Any:
        rules = next(roundings) if isinstance(result, Tensor) else None
        if rules is None or not is_inexact(result) or not result.numel():
            return result
        result = shaker.shake(result, rules.unit)
        if rules.spreads:
            spread = rules.spread_from(result) / 2
            noise = shaker.noise(result).view(len(spread), -1) * spread[:, None]
            result = result + noise.view(result.shape)
        return result

    roundings = iter(entitled.results)
    return map_leaves(round_result, _compute(call.map(shake)))


def _entitlement(node: Node, call: BoundCall, value: Any) -> _Entitlement:
    used = [sources.declared_type(each) for each in node.all_input_nodes if sources.is_tensor(each)]
    types = [dtype for dtype in used if dtype.is_floating_point or dtype.is_complex]
    if not types:
        return _Entitlement(0.0, [])
    reduced, results = rounding.reduced_unit(call, sources.device_of(node)), list(leaves(value))
    as_declared = [
        torch.empty_like(result, dtype=sources.declared_type(node, number), device="meta")
        for number, result in enumerate(results)
        if isinstance(result, Tensor)
    ]
    return _Entitlement(
        max(rounding.input_unit(dtype, reduced) for dtype in types),
        [rounding.of_result(call, results, result, types, reduced) for result in as_declared],
    )
