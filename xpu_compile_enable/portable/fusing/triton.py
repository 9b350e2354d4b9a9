"""Wraps a traced formula in a kernel that loads its operands and stores its value."""

from __future__ import annotations

import functools
import hashlib
import linecache
import textwrap
from typing import Any

from torch import Tensor

from ...runtime.launching import Kernel
from ...runtime.tuning import Tuning, blocks
from ..suspension import suspended
from . import layouts, tracing, triton_operations
from .layouts import Kind
from .step import Step

_TUNING = Tuning(nvidia=dict(BLOCK=1024, num_warps=4), intel=dict(BLOCK=128, num_warps=8))
_LOADS = {
    Kind.NUMBER: "x{0} = as_float(tl.full([BLOCK], 0, tl.int32) + bits{0})",
    Kind.FULL: "x{0} = loaded(tensor{0} + place, inside)",
    Kind.SPREAD: "x{0} = loaded(tensor{0} + place // run{0} % length{0}, inside)",
}
_NUMBERS = {Kind.NUMBER: ["bits"], Kind.FULL: [], Kind.SPREAD: ["run", "length"]}
_KERNEL = """\
from __future__ import annotations

def {name}(result: tl.tensor, {parameters}, BLOCK: tl.constexpr):
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = place < count
{body}
    store(result + place, value, inside)
"""


def launch(result: Tensor, step: Step, *operands: Any) -> Tensor:
    kinds = tuple([layouts.kind_of(operand, result) for operand in operands])
    kernel, tensors, numbers = _kernel(step, kinds), [], []
    for kind, operand in zip(kinds, operands):
        if kind is Kind.NUMBER:
            numbers.append(tracing.bits_of(operand))
        elif kind is Kind.FULL:
            tensors.append(layouts.in_the_order_of(result, operand))
        else:
            tensors.append(operand)
            numbers += [layouts.run_of(operand, result), operand.numel()]
    count, settings = result.numel(), _TUNING.on(result.device)
    with suspended():
        kernel(
            (blocks(count, settings["BLOCK"]), 1), result, *tensors, count, 0, *numbers, **settings
        )
    return result


@functools.cache
def _kernel(step: Step, kinds: tuple[Kind, ...]) -> Kernel:
    numbered = [*enumerate(kinds)]
    tensors = [f"tensor{place}: tl.tensor" for place, kind in numbered if kind is not Kind.NUMBER]
    numbers = [f"{word}{place}: int" for place, kind in numbered for word in _NUMBERS[kind]]
    loads = [_LOADS[kind].format(place) for place, kind in numbered]
    name = f"fused_{step.function.__name__.strip('_<>')}"
    source = _KERNEL.format(
        name=name,
        parameters=", ".join([*tensors, "count: int", "zero: int", *numbers]),
        body=textwrap.indent(
            "\n".join([*loads, *(tracing.lines_of(step, len(kinds)) or ())]), "    "
        ),
    )
    # Triton reads a kernel's source back through `inspect`, which looks here first.
    file = f"{name}_{hashlib.sha256(source.encode()).hexdigest()[:16]}.py"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    names = dict(vars(triton_operations))
    exec(compile(source, file, "exec"), names)
    return Kernel(names[name], specialised=("count",))
