"""Writes a finding's inputs, and a script that shows the finding with torch alone.

Whatever comes from the user's program enters the script through `repr`, so it stays text.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from ..recording import precision
from .calls import OUR_NAMESPACES, BoundCall, Copy, on_host
from .findings import VARIES, Finding

_OPENING = '''\
"""Shows one finding of `xpu-compile-enable audit`. It exits with 1 if the fault shows again."""

import sys
from pathlib import Path

import torch
{imports}
FINDING = {description}
print(FINDING, "Now on torch " + torch.__version__, sep="\\n")
DEVICE = sys.argv[1] if sys.argv[1:] else {device!r}
saved = torch.load(Path(__file__).with_name("inputs.pt"), weights_only=True)
{settings}


def tensor(number):
    """A new copy of an input, with the strides and the alignment that it had."""
    values, shape, strides, offset, on_cpu = saved["inputs"][number]
    length = offset + 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    memory = torch.zeros(max(length, offset), dtype=values.dtype)
    memory.as_strided(values.shape, strides, offset).copy_(values)
    return memory.to("cpu" if on_cpu else DEVICE).as_strided(shape, strides, offset)


def flatten(value):
    return sum(map(flatten, value), []) if isinstance(value, (list, tuple)) else [value]


def run():
    function = {function}
    args = {args}
    kwargs = {kwargs}
    returned = flatten(function(*args, **kwargs))
    result = torch.as_tensor({result}).cpu()
    return torch.view_as_real(result) if result.is_complex() else result


'''
_VARIES = """\
first = run()
differing = sum(not torch.equal(run().nan_to_num(), first.nan_to_num()) for _ in range(20))
print(differing, "of 20 repeats differ from the first run")
sys.exit(1 if differing else 0)
"""
_WRONG = """\
# The expected values are the CPU's, in float64. The allowances are what rounding explains.
result = run(){members}
if list(result.shape) != saved["shape"]:
    sys.exit(f"the shape is {{list(result.shape)}}, and should be {{saved['shape']}}")
got, expected = result.flatten()[saved["positions"]].to(saved["expected"].dtype), saved["expected"]
is_right = ((got - expected).abs() <= saved["allowed"]) | (got == expected)
wrong = ~(is_right | (got.isnan() & expected.isnan()))
print(int(wrong.sum()), "of the", len(wrong), "recorded elements are wrong")
print("got     ", got[wrong][:5].tolist())
print("expected", expected[wrong][:5].tolist())
sys.exit(1 if wrong.any() else 0)
"""
_GRAPH = """\
\"\"\"The graph that Inductor was given.\"\"\"

import sys
from math import inf, nan

import torch
import torch._inductor.inductor_prims

DEVICE = sys.argv[1] if sys.argv[1:] else {device!r}


def device(type, index=None):
    \"\"\"The graph names the GPU on which it ran, and the script may be given another device.\"\"\"
    return torch.device("cpu" if type == "cpu" else DEVICE)


{code}
"""
_PLUGIN = """\
# The plugin computes this call, or a part of it.
import xpu_compile_enable
xpu_compile_enable.enable(devices={device!r})"""


class _Inputs:
    """Turns arguments into source text, and gathers their tensors."""

    def __init__(self) -> None:
        self.saved: list[Any] = []

    def text(self, value: Any) -> str:
        if isinstance(value, (Tensor, Copy)):
            copy = value if isinstance(value, Copy) else Copy(value, on_host=True)
            layout = list(copy.shape), list(copy.strides), copy.offset, copy.device.type == "cpu"
            self.saved.append((on_host(copy.compact), *layout))
            return f"tensor({len(self.saved) - 1})"
        if isinstance(value, (list, tuple)):
            return f"[{', '.join(map(self.text, value))}]"
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key!r}: {self.text(x)}" for key, x in value.items()) + "}"
        if isinstance(value, torch.device):
            return "'cpu'" if value.type == "cpu" else "DEVICE"
        if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
            return str(value)
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        return repr(value if type(value) in (bool, int, float, complex, str) else None)


def write_call(
    folder: Path,
    finding: Finding,
    call: BoundCall,
    written: tuple[str, int] | None,
    evidence: Mapping[str, Any],
) -> None:
    """Write a script that repeats an operator's call.

    `written` says where the result is, if it is not returned: an argument, and a place in it.
    """
    namespace, _, name = call.function.name().partition("::")
    packet, _, overload = name.partition(".")
    path = [namespace, packet, overload or "default"]
    function = "torch.ops" + "".join(f".{part}" for part in path)
    if not all(part.isidentifier() for part in path):
        function = f"__import__('functools').reduce(getattr, {path!r}, torch.ops)"
    result = f"returned[{finding.result}]"
    if written:
        position = list(call.arguments).index(written[0])
        holder = f"args[{position}]" if position < call.positional else f"kwargs[{written[0]!r}]"
        result = f"flatten({holder})[{written[1]}]"
    _write(folder, finding, {namespace}, function, *call.split(), result, evidence, _Inputs())


def write_graph(
    folder: Path,
    finding: Finding,
    graph: GraphModule,
    arguments: list[Any],
    written: int | None,
    evidence: Mapping[str, Any],
) -> None:
    """Write a script that compiles and runs a graph again.

    `written` is the position of the input that holds the result, if it is not returned.
    """
    inputs = _Inputs()
    held = {node.target for node in graph.graph.nodes if node.op == "get_attr"}
    constants = inputs.text({name: getattr(graph, name) for name in held})
    function = f"functools.partial(torch.compile(forward), types.SimpleNamespace(**{constants}))"
    namespaces = {getattr(node.target, "namespace", "aten") for node in graph.graph.nodes}
    result = f"returned[{finding.result}]" if written is None else f"args[{written}]"
    imports = ["import functools, types", "from graph import forward"]
    _write(folder, finding, namespaces, function, arguments, {}, result, evidence, inputs, imports)
    source = _GRAPH.format(code=graph.code.strip(), device=torch.device(finding.device).type)
    (folder / "graph.py").write_text(source, "utf-8")


def _write(
    folder: Path,
    finding: Finding,
    namespaces: set[str],
    function: str,
    args: list[Any],
    kwargs: dict[str, Any],
    result: str,
    evidence: Mapping[str, Any],
    inputs: _Inputs,
    imports: list[str] | None = None,
) -> None:
    device = torch.device(finding.device).type
    imports = [*(imports or []), *_imports(namespaces, finding, device)]
    place = f"{finding.file}:{finding.line} {finding.module}".strip()
    description = f"{finding.operator} at {place}: {finding.detail} (torch {torch.__version__})"
    script = _OPENING.format(
        imports="".join(f"{line}\n" for line in imports),
        description=ascii(description),
        device=device,
        settings="\n".join(_settings(finding, device)),
        function=function,
        args=inputs.text(args),
        kwargs=inputs.text(kwargs),
        result=result,
    )
    members = '[saved["members"]]' if "members" in evidence else ""
    script += _VARIES if finding.kind == VARIES else _WRONG.format(members=members)
    folder.mkdir(parents=True)
    torch.save({"inputs": inputs.saved, **evidence}, folder / "inputs.pt")
    (folder / "reproduce.py").write_text(script, "utf-8")


def _imports(namespaces: set[str], finding: Finding, device: str) -> Iterator[str]:
    """What the operators need beyond torch."""
    for namespace in sorted(namespaces - {"aten", "prims", *OUR_NAMESPACES}):
        is_known = namespace == "torchvision"
        yield "import torchvision" if is_known else f"# Import what defines {namespace!r}."
    if finding.served_by_plugin or namespaces.intersection(OUR_NAMESPACES):
        yield _PLUGIN.format(device=device)


def _settings(finding: Finding, device: str) -> list[str]:
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    products = {"tf32": "high", "bf16": "medium"}.get(
        precision.of_float32(device, "matmul"), "highest"
    )
    lines = [
        f"torch.use_deterministic_algorithms({finding.deterministic}, warn_only={warns})",
        f"torch.set_float32_matmul_precision({products!r})",
    ]
    in_tf32 = precision.of_float32(device, "conv") == "tf32"
    if device == "cuda":
        lines.append(f"torch.backends.cudnn.allow_tf32 = {in_tf32}")
    elif in_tf32:
        lines.append("torch.backends.mkldnn.allow_tf32 = True")
    return lines
