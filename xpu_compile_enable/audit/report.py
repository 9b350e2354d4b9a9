"""Words what an audit found, as text and as JSON."""

from __future__ import annotations

import collections
import os
import textwrap
from typing import Any

from ..wording import count
from .findings import COMPILED, VARIES, WRONG, Birth, Finding, Tally

_ROWS = 20  # of the table
_WIDTH = 100
_BEFORE_INDUCTOR = (
    "A graph is judged as Inductor got it, so faults of Dynamo and of the passes before Inductor "
    "are invisible here. To look for those, run `xpu-compile-enable compare` on the program with "
    "and without TORCHDYNAMO_DISABLE=1."
)


def as_json(summary: Tally, steps: int, notes: list[str], *, stopped: bool) -> dict[str, Any]:
    return {**summary.as_json(), "steps": steps, "stopped": stopped, "notes": notes}


def text(
    summary: Tally, steps: int, notes: list[str], *, stopped: bool = False, is_whole: bool = True
) -> str:
    """The report in words. Unless the audit `is_whole`, the lack of a finding is no verdict."""
    findings = summary.findings
    headline = _headline(findings) if findings or is_whole else ""
    parts = [headline, _table(findings), *_advice(findings), _nan(summary.nan)]
    parts += [_coverage(summary, steps, stopped), _unchecked(summary)]
    parts += map(_paragraph, [_BEFORE_INDUCTOR * summary.compiled, *notes])
    return "\n\n".join(filter(None, parts))


def _paragraph(words: str) -> str:
    return textwrap.fill(words, _WIDTH, break_long_words=False, break_on_hyphens=False)


def _headline(findings: list[Finding]) -> str:
    counts = collections.Counter(finding.kind for finding in findings)
    if counts:
        wrong = counts[WRONG] and count(counts[WRONG], "call is wrong", "calls are wrong")
        varying = counts[VARIES] and count(counts[VARIES], "call varies", "calls vary")
        return f"FINDINGS: {', and '.join(filter(None, [wrong or '', varying or '']))}."
    return "NO FINDING: every call that was judged is right to within rounding, and repeats."


def _name(finding: Finding) -> str:
    if finding.operator != COMPILED:
        return finding.operator
    return f"{COMPILED}, output {finding.result}: {finding.node}"


def _where(place: Finding | Birth) -> str:
    inside = place.file.startswith(os.getcwd() + os.sep)
    file = os.path.relpath(place.file) if inside else place.file
    parts = [file and f"{file}:{place.line}", place.module, place.backward and "backward"]
    return ", ".join(filter(None, parts)) or "an unknown line"


def _table(findings: list[Finding]) -> str:
    """One entry for each operator and line, at its worst."""
    groups = collections.defaultdict(list)
    for each in findings:
        groups[each.kind, each.operator, each.node, each.file, each.line].append(each)
    rows = [("Kind", "Error", "Allowed", "Operator")]
    for worst, *others in list(groups.values())[:_ROWS]:
        error = "-" if worst.error is None else f"{worst.error:.2g}"
        more = f", and {count(len(others), 'more place')} on that line" if others else ""
        rows.append((worst.kind, error, f"{worst.allowed:.2g}", _name(worst)))
        wrong = (
            f"; {worst.elements:,} are wrong" if worst.kind == WRONG and worst.elements > 1 else ""
        )
        script = worst.reproduce and f"python {os.path.join(worst.reproduce, 'reproduce.py')}"
        lines = [f"at {_where(worst)}{more}", f"of {worst.inputs}", worst.detail + wrong, script]
        rows += [("", "", "", f"  {line}") for line in lines if line not in ("", "of ")]
    lines = [f"{kind:8}{error:>8}  {allowed:>8}  {rest}" for kind, error, allowed, rest in rows]
    if len(groups) > _ROWS:
        lines.append(f"... and {len(groups) - _ROWS} more, which `--json` lists.")
    return "\n".join(lines) if findings else ""


def _advice(findings: list[Finding]) -> list[str]:
    eager = [each for each in findings if each.operator != COMPILED]
    varying = [each for each in findings if each.kind == VARIES]
    stock = [each for each in eager if not each.served_by_plugin]
    faulty = [each for each in stock if each.kind == WRONG or each.deterministic]
    on_xpu = [each.operator for each in faulty if each.device.startswith("xpu")]
    advice = []
    if names := [name.removeprefix("aten::") for name in on_xpu if name.startswith("aten::")]:
        setting = f"PYTORCH_XPU_FALLBACK_OP={','.join(dict.fromkeys(names))}"
        advice.append(
            "Until the kernel is mended, move that line's tensors to the CPU. Intel's switch "
            f"{setting} does so with no change to the program, but from torch 2.11 it raises for a "
            "call that has a Python number or a CPU tensor among its operands. Many operators have "
            "their kernel under the `.out` form, such as `abs.out`, so name that too. The switch "
            "does not work for views, factories, random or composite operators."
        )
    elif faulty:
        advice.append("Until the kernel is mended, run that line on the CPU, or in another type.")
    if ours := dict.fromkeys(each.operator for each in eager if each.served_by_plugin):
        advice.append(
            f"The plugin's own code served {', '.join(ours)}, so please report that to "
            "xpu-compile-enable. XPU_COMPILE_ENABLE_ROUTE=torch avoids the plugin's Triton kernels."
        )
    if any(each.operator == COMPILED and each.kind == WRONG for each in findings):
        advice.append(
            "To keep a line from the compiler, move it into a function with "
            "`@torch.compiler.disable`. TORCH_COMPILE_DISABLE=1 runs the whole program eagerly, "
            "and an audit then judges each operator."
        )
    if any(not each.deterministic for each in varying):
        advice.append(
            "Determinism was off, so kernels were free to vary. `--seed 0` turns it on, and the "
            "plugin then serves the operators that it covers."
        )
    if any(each.deterministic for each in varying):
        advice.append("A call that varies under determinism is a fault, and worth a bug report.")
    if findings and not any(each.reproduce for each in findings):
        advice.append(
            "`--reproduce DIR` writes each finding's inputs and a script for a bug report."
        )
    return [*map(_paragraph, advice)]


def _nan(birth: Birth | None) -> str:
    if birth is None:
        return ""

    def origin(of: Birth) -> str:
        return f"in step {of.step + 1}, in {of.operator} at {_where(of)}: {of.verdict}."

    article = "A" if birth.value == "NaN" else "An"
    words = f"{article} {birth.value} reached the loss. It was born {origin(birth)}"
    if birth.source:
        words += f" That call was given an infinity, which was born {origin(birth.source)}"
    return _paragraph(words)


def _coverage(summary: Tally, steps: int, stopped: bool) -> str:
    if not summary.judged:
        return ""
    words = (
        f"Judged {count(summary.judged, 'kind')} of call, among {count(summary.calls, 'call')} "
        f"in {count(steps, 'optimizer step')}."
    )
    if summary.judged_in_part:
        large = count(summary.judged_in_part, "very large call was", "very large calls were")
        words += f" Of these, {large} judged on a part of the batch."
    if stopped:
        words += (
            " The program was stopped there, so what comes later, such as its validation, was not "
            "judged. Raise `--steps` to reach that."
        )
    return _paragraph(words)


def _unchecked(summary: Tally) -> str:
    by_reason = collections.defaultdict(list)
    for (operator, reason), kinds in sorted(summary.unchecked.items()):
        by_reason[reason].append(operator + f" ({kinds})" * (kinds > 1))
    entries = [
        textwrap.fill(
            f"{', '.join(operators)}: {reason}.",
            _WIDTH,
            initial_indent="- ",
            subsequent_indent="  ",
            break_long_words=False,
        )
        for reason, operators in by_reason.items()
    ]
    total = sum(summary.unchecked.values())
    return "\n".join([f"Not judged ({count(total, 'kind')}):", *entries]) if entries else ""
