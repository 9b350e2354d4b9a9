"""The random numbers in a graph. No reference can draw the ones that Inductor drew."""

from __future__ import annotations

import operator
import re

from torch.fx import GraphModule, Node

from .. import effects
from . import sources

_OF_INDUCTOR = re.compile(r"prims::inductor_(seed|lookup_seed|rand)")


def nodes_of(graph: GraphModule) -> set[Node]:
    """The nodes that draw, and those that are computed from bare noise alone, as a mask is."""
    drawn: set[Node] = set()
    noise: set[Node] = set()
    for node in graph.graph.nodes:
        used = [each for each in node.all_input_nodes if each in drawn or sources.is_tensor(each)]
        if _is_inductors(node) or (_draws(node) and not used) or (used and noise.issuperset(used)):
            noise.add(node)
        is_picked = node.target is operator.getitem and drawn.issuperset(node.all_input_nodes)
        if node in noise or is_picked or _draws(node):
            drawn.add(node)
    return drawn


def where_they_meet_data(graph: GraphModule) -> list[Node]:
    """The drawn tensors whose values a reference needs."""
    drawn = nodes_of(graph)
    return [
        node
        for node in graph.graph.nodes
        if node in drawn
        and sources.is_tensor(node)
        and not sources.is_scratch(node)
        and any(user not in drawn and user.op != "output" for user in node.users)
    ]


def repeated_from_the_forward(graph: GraphModule) -> Node | None:
    """In a backward graph, a draw of the forward's that the compiler chose to compute again."""
    for node in graph.graph.nodes:
        is_a_draw = _is_inductors(node) or _draws(node)
        if is_a_draw and node.meta.get("partitioner_tag") == "is_forward":
            return node
    return None


def _is_inductors(node: Node) -> bool:
    call = sources.call_at(node)
    return bool(call and _OF_INDUCTOR.match(call.name))


def _draws(node: Node) -> bool:
    call = sources.call_at(node)
    return bool(call and effects.draws_numbers(call))
