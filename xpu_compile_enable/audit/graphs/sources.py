"""Keeps the graph from which Inductor made each piece of code, and reads its nodes."""

from __future__ import annotations

import copy
import functools
import operator
import re
import sys
import weakref
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ...hooks.callers import Owner, owner_of_file
from ...hooks.wrapping import attach
from ...recording._torch_private import schema_of
from .. import _torch_private, effects
from ..calls import BoundCall, leaves, tensors_in

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_sources: dict[int, KeptGraph] = {}  # by the id of the compiled graph, which cannot be hashed
auditors: weakref.WeakSet[Any] = weakref.WeakSet()  # graphs are kept only while there is one


class KeptGraph(NamedTuple):
    graph: GraphModule
    code: Callable[[list[Any]], Any]  # it empties the list that it is given

    @property
    def inputs(self) -> list[Node]:
        return [node for node in self.graph.graph.nodes if node.op == "placeholder"]

    @property
    def outputs(self) -> list[Any]:
        return list(leaves(next(iter(reversed(self.graph.graph.nodes))).args[0]))

    @property
    def devices(self) -> set[torch.device]:
        values = tensors_in([node.meta.get("val") for node in self.graph.graph.nodes])
        return {value.device for value in values}

    @property
    def writes(self) -> dict[Node, int]:
        """The nodes that write to an input, each with that input's position."""
        positions = {node: position for position, node in enumerate(self.inputs)}
        copies = (n for n in self.graph.graph.nodes if n.target is torch.ops.aten.copy_.default)
        return {node: positions[node.args[0]] for node in copies if node.args[0] in positions}


def start_keeping() -> None:
    # Without it, each graph is listed as not judged.
    attach("graph-compiling", _compile_and_keep, if_absent=lambda: None)


def _compile_and_keep(compile: Any, *args: Any, **kwargs: Any) -> Any:
    if not auditors:
        return compile(*args, **kwargs)
    graph = GraphModule(args[0], copy.deepcopy(args[0].graph))  # the compiler rewrites its own
    compiled = compile(*args, **kwargs)
    if code := _torch_private.generated_code_of(compiled):
        _sources[id(compiled)] = KeptGraph(graph, code)
        weakref.finalize(compiled, _sources.pop, id(compiled), None)
    return compiled


def source_of(compiled: Any) -> KeptGraph | None:
    return _sources.get(id(compiled))


def call_at(node: Node) -> BoundCall | None:
    """The node's call, with nodes in place of tensors. None unless its operator has a schema."""
    is_operator = node.op == "call_function" and schema_of(node.target) is not None
    return BoundCall.of(node.target, node.args, node.kwargs) if is_operator else None


def producer(node: Node) -> Node:
    """The node that computes, for one that only picks among an operator's results or stores one."""
    if node.target is operator.getitem:
        return producer(node.all_input_nodes[0])
    is_store = node.target is torch.ops.aten.copy_.default and isinstance(node.args[1], Node)
    return producer(node.all_input_nodes[-1]) if is_store else node


def name_of(node: Node) -> str:
    target: Any = producer(node).target
    return str(target.name() if hasattr(target, "name") else getattr(target, "__name__", target))


def is_scratch(node: Node) -> bool:
    if node.target is not operator.getitem:
        is_alias = getattr(node.target, "is_view", False)
        return is_alias and is_scratch(node.all_input_nodes[0])
    call, number = call_at(node.all_input_nodes[0]), node.args[1]
    count = effects.count_of_defined_results(call) if call else None
    return count is not None and isinstance(number, int) and number >= count


def is_tensor(node: Any) -> bool:
    return isinstance(node, Node) and isinstance(node.meta.get("val"), Tensor)


def declared_type(node: Node, number: int = 0) -> torch.dtype:
    """The type in which the compiled graph holds this node's result of that number."""
    values = list(leaves(node.meta.get("val")))
    is_known = number < len(values) and isinstance(values[number], Tensor)
    return values[number].dtype if is_known else torch.float32


def device_of(node: Node) -> str:
    values = (value for value in leaves(node.meta.get("val")) if isinstance(value, Tensor))
    return next((value.device.type for value in values), "cpu")


def place_of(node: Node, compiled_module: str) -> dict[str, Any]:
    """The user's file and line, and the module, as far as the node or one of its inputs knows."""
    node = producer(node)
    while not node.stack_trace and node.all_input_nodes:
        node = node.all_input_nodes[0]
    frames = [frame for frame in _FRAME.findall(node.stack_trace or "") if _is_the_users(frame[0])]
    place = {"file": frames[-1][0], "line": int(frames[-1][1])} if frames else {}
    if modules := node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack"):
        path, kind = list(modules.values())[-1]
        # Dynamo writes a path as code, such as `L['self']._modules['head']`.
        names = re.findall(r"\w+", re.sub(r"getattr|_modules|\b[LG]\['\w+'\]", "", path))
        kind = kind.rpartition(".")[2] if isinstance(kind, str) else kind.__name__
        root = compiled_module.partition(" ")[0].removeprefix("OptimizedModule")
        place["module"] = f"{'.'.join(filter(None, [root, *names]))} ({kind})" if names else kind
    return place


@functools.cache
def _is_the_users(file: str) -> bool:
    modules = (getattr(module, "__dict__", {}) for module in [*sys.modules.values()])
    name = next((each["__name__"] for each in modules if each.get("__file__") == file), "__main__")
    return owner_of_file(file, name) is Owner.USER
