"""Judges one run of a compiled graph, and narrows a fault to the first nodes that show it."""

from __future__ import annotations

import contextlib
import copy
import weakref
from collections.abc import Iterable
from typing import Any, Callable

from torch import Tensor
from torch.fx import GraphModule, Node

from .. import _torch_private, parts, repeating
from ..calls import Copy, leaves, on_host, tensors_in, values_of
from ..comparing import Verdict, compare
from ..findings import CannotJudge
from ..repeating import Draws, Variation
from ..rounding import Rounding
from . import draws, sources
from .reference import GraphReference
from .sources import KeptGraph

_NARROWINGS = 3  # each compiles the graph again
_EXPOSED = 64  # nodes that one narrowing turns into outputs
# For each graph with hidden random numbers, a form of it that returns them too.
_with_draws: weakref.WeakKeyDictionary[GraphModule, KeptGraph] = weakref.WeakKeyDictionary()


class GraphRun:
    """A graph with copies of its inputs, and its results: its outputs, then the inputs it wrote."""

    def __init__(
        self, source: KeptGraph, inputs: list[Any], results: list[Any], draws: Draws
    ) -> None:
        self.source, self.inputs, self._draws = source, inputs, draws
        self.nodes = [*source.outputs, *source.writes]
        self.results = self._defined(results)

    def _defined(self, results: list[Any]) -> list[Any]:
        return [
            result if isinstance(node, Node) and not sources.is_scratch(node) else None
            for node, result in zip(self.nodes, results)
        ]

    def again(self) -> list[Any]:
        # Inductor's wrapper would copy an input that is not aligned, and the bare code does not.
        inputs = [x.restore(aligned=True) if isinstance(x, Copy) else x for x in self.inputs]
        written = [inputs[position] for position in self.source.writes.values()]
        self._draws.rewind()
        return self._defined([*leaves(self.source.code(inputs)), *written])

    def variations(self) -> dict[int, Variation]:
        is_aligned = not any(each.offset for each in self.inputs if isinstance(each, Copy))
        # Libraries may round otherwise at another alignment, so then only repeats are compared.
        first = self.results if is_aligned else [on_host(result) for result in self.again()]
        return repeating.variations(first, self.again)

    def judge(
        self, rules: Rounding, in_backward: bool
    ) -> tuple[dict[int, Verdict], GraphReference]:
        """Compare the results with the reference's.

        Random numbers that the graph does not return are taken from a form of it that does.
        """
        graph = self.source.graph
        hidden = {node.name for node in draws.where_they_meet_data(graph) if node not in self.nodes}
        if not hidden:
            return self._compare(rules, in_backward, {})
        if graph not in _with_draws:
            _with_draws[graph] = self._compiled_with_outputs(hidden)
        other = self._run_of(_with_draws[graph])
        pairs = zip(other.nodes, other.results)
        drawn = {
            node.name: value for node, value in pairs if value is not None and node.name in hidden
        }
        verdicts, reference = self._compare(rules, in_backward, drawn)
        if wrong_among(verdicts) and not wrong_among(other._compare(rules, in_backward, {})[0]):
            raise CannotJudge("its results do not fit the random numbers of a second compilation")
        return verdicts, reference

    def _compare(
        self, rules: Rounding, in_backward: bool, drawn: dict[str, Tensor]
    ) -> tuple[dict[int, Verdict], GraphReference]:
        tensors = tensors_in([*map(values_of, self.inputs), *self.results])
        parts.require_host_memory(sum(tensor.numel() for tensor in tensors) / 2)
        judged = {
            node: (number, on_host(result))
            for number, (node, result) in reversed([*enumerate(zip(self.nodes, self.results))])
            if isinstance(result, Tensor) and node.op == "call_function"
        }
        reference = GraphReference(
            self.source.graph, self.inputs, judged, rules, drawn, in_backward=in_backward
        )
        verdicts = compare(dict(judged.values()), reference.roundings, reference)
        for number in [n for n in verdicts if verdicts[n].evidence]:
            if number not in reference.shaken_results:  # so its rounding is not known
                reference.unknown[number] = "the graph does not run on shaken values"
                del verdicts[number]
        return verdicts, reference

    def first_among(self, numbers: Iterable[int]) -> list[int]:
        """The given results that are computed from none of the others, in the graph's order."""
        by_node = {self.nodes[number]: number for number in numbers}
        affected, first = set(), []
        for node in self.source.graph.graph.nodes:
            follows = any(used in affected for used in node.all_input_nodes)
            if follows or node in by_node:
                affected.add(node)
                first += [] if follows else [by_node[node]]
        return first

    def narrow(self, number: int, faulty: Callable[[GraphRun], Iterable[int]]) -> list[Node]:
        """The nodes at which the faults in this result begin.

        The graph is compiled again, with the nodes before the result as further outputs. If a fault
        needs those nodes to be fused, it does not show then, and the result's own node is named.
        """
        run, nodes = self, [self.nodes[number]]
        with contextlib.suppress(Exception):
            for _ in range(_NARROWINGS):
                if not (hidden := run._hidden_before(nodes)):
                    break
                names = {each.name for each in [*hidden, *nodes]}
                step = -(-len(hidden) // _EXPOSED)
                exposed = {each.name for each in hidden[::step]} | run._extra(self)
                run = self._run_of(self._compiled_with_outputs(exposed))
                numbers = run.first_among(n for n in faulty(run) if run.nodes[n].name in names)
                if not numbers:
                    break
                nodes = [run.nodes[n] for n in numbers]
        return nodes

    def _extra(self, original: GraphRun) -> set[str]:
        return {node.name for node in self.source.outputs[len(original.source.outputs) :]}

    def _hidden_before(self, nodes: list[Node]) -> list[Node]:
        """The tensors from which the nodes are computed, back to inputs and results."""
        found, known = set(), set(self.nodes)
        waiting = [used for node in nodes for used in node.all_input_nodes]
        while waiting:
            each = waiting.pop()
            if each.op == "call_function" and each not in found and each not in known:
                found.add(each)
                waiting += each.all_input_nodes
        in_order = (each for each in self.source.graph.graph.nodes if each in found)
        return [each for each in in_order if sources.is_tensor(each) and not _is_view(each)]

    def _compiled_with_outputs(self, names: set[str]) -> KeptGraph:
        graph = copy.deepcopy(self.source.graph.graph)
        *nodes, output = graph.nodes
        output.args = ((*leaves(output.args[0]), *(node for node in nodes if node.name in names)),)
        module = GraphModule(self.source.graph, graph)
        examples = [x.restore(aligned=True) if isinstance(x, Copy) else x for x in self.inputs]
        own_copy = GraphModule(module, copy.deepcopy(graph))  # the compiler rewrites what it gets
        compiled = _torch_private.compile_with_inductor(own_copy, examples)
        return KeptGraph(module, lambda inputs: compiled(*inputs))

    def _run_of(self, source: KeptGraph) -> GraphRun:
        """Run another form of the graph on the same inputs, and with the same random state."""
        run = GraphRun(source, self.inputs, [], self._draws)
        run.results = [on_host(result) for result in run.again()]
        return run


def wrong_among(verdicts: dict[int, Verdict]) -> list[int]:
    return [number for number, verdict in verdicts.items() if verdict.share > 1]


def _is_view(node: Node) -> bool:
    return bool(getattr(node.target, "is_view", False))
