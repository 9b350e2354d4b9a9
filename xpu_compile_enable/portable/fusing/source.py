"""Wraps a traced formula in a kernel that loads its operands and stores its results."""

from __future__ import annotations

import functools
import hashlib
import linecache
from collections.abc import Iterator, Sequence

from ...primitives.totals.triton_terms import row_total
from ...runtime import ieee
from ...runtime.launching import Kernel
from . import tracing
from .layouts import Kind
from .step import Step

_LOADS = {
    Kind.NUMBER: "x{0} = as_float(tl.full([1], bits{0}, tl.int32))",
    Kind.FULL: "x{0} = loaded(tensor{0} + place, inside)",
    Kind.SPREAD: "x{0} = loaded(tensor{0} + place // run{0} % length{0}, inside)",
}
_NUMBERS = {Kind.NUMBER: ["bits"], Kind.FULL: [], Kind.SPREAD: ["run", "length"]}
_ROWS = (
    "row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]",
    "column = tl.arange(0, WIDTH)[None, :]",
    "place, inside = row * width + column, (row < rows) & (column < width)",
)


@functools.cache
def for_elements(step: Step, kinds: tuple[Kind, ...], calls: int) -> Kernel:
    """It takes the tensors of each call, then `zero`, and then the numbers of each call."""
    tensors, numbers = _parameters(kinds)
    tensors, numbers = ["result0", *tensors], ["count", *numbers]
    lines = ["block = tl.program_id(0)"]
    for call in range(1, calls):  # move on while the block lies beyond the call in hand
        lines += [
            "is_later = block >= tl.cdiv(count, BLOCK)",
            "block -= tl.where(is_later, tl.cdiv(count, BLOCK), 0)",
            *(f"{name} = tl.where(is_later, {name}_{call}, {name})" for name in tensors + numbers),
        ]
    lines += ["place = block * BLOCK + tl.arange(0, BLOCK)", "inside = place < count"]
    all_tensors, all_numbers = (
        [f"{name}_{call}" if call else name for call in range(calls) for name in names]
        for names in (tensors, numbers)
    )
    specialised = [name for name in numbers if calls == 1 and not name.startswith("bits")]
    lines += _formula(step, kinds)
    return _kernel(step, all_tensors, all_numbers, ["BLOCK"], lines, specialised)


@functools.cache
def for_rows(step: Step, kinds: tuple[Kind, ...], results: int) -> Kernel:
    tensors, numbers = _parameters(kinds)
    tensors = [*(f"result{place}" for place in range(results)), *tensors]
    specialised = ["width", *(name for name in numbers if not name.startswith("bits"))]
    lines = [*_ROWS, *_formula(step, kinds)]
    return _kernel(
        step, tensors, ["rows", "width", *numbers], ["ROWS", "WIDTH"], lines, specialised
    )


def _parameters(kinds: Sequence[Kind]) -> tuple[list[str], list[str]]:
    numbered = [*enumerate(kinds)]
    return (
        [f"tensor{place}" for place, kind in numbered if kind is not Kind.NUMBER],
        [f"{word}{place}" for place, kind in numbered for word in _NUMBERS[kind]],
    )


def _formula(step: Step, kinds: Sequence[Kind]) -> Iterator[str]:
    trace = tracing.trace_of(step, len(kinds))
    assert trace
    yield from (_LOADS[kind].format(place) for place, kind in enumerate(kinds))
    yield from trace.lines
    yield f"store(result0 + place, {trace.results[0]}, inside)"
    for place, value in enumerate(trace.results[1:], 1):
        yield f"store(result{place} + row, {value}, row < rows)"


def _kernel(
    step: Step,
    tensors: list[str],
    numbers: list[str],
    constants: list[str],
    lines: list[str],
    specialised: list[str],
) -> Kernel:
    name = f"fused_{step.function.__name__.strip('_<>')}"
    parameters = [
        *(f"{each}: tl.tensor" for each in tensors),
        *(f"{each}: int" for each in ("zero", *numbers)),
        *(f"{each}: tl.constexpr" for each in constants),
    ]
    header = f"from __future__ import annotations\ndef {name}({', '.join(parameters)}):"
    source = "\n    ".join([header, *lines]) + "\n"
    # Triton reads a kernel's source back through `inspect`, which looks here first.
    file = f"{name}_{hashlib.sha256(source.encode()).hexdigest()[:16]}.py"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    names = dict(vars(ieee), row_total=row_total)
    exec(compile(source, file, "exec"), names)
    return Kernel(names[name], (*specialised,))
