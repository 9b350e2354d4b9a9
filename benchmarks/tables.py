"""Rewrites the generated tables of this folder and of docs/, from results/ and from the catalog.

A table stands between `<!-- table: NAME -->` and `<!-- end -->`. A test fails if one is stale.
"""

from __future__ import annotations

import collections
import json
import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xpu_compile_enable._core.versions import OLDEST_SUPPORTED, Span, dotted
from xpu_compile_enable.ops.catalog import FAMILIES

HERE = Path(__file__).parent
PAGES = [*HERE.glob("*.md"), *HERE.with_name("docs").rglob("*.md")]
Rows = Iterator[tuple[str, ...]]  # the titles come first


def _versions(spans: list[Span]) -> str:
    """From the first torch in any of the spans to the last."""
    if not (spans := [span for span in spans if not span.before or span.since < span.before]):
        return ""
    first, ends = min(span.since for span in spans), [span.before for span in spans]
    if None in ends:
        return "all" if first == OLDEST_SUPPORTED else f"from {dotted(first)}"
    last = max((major, minor - 1) for major, minor in filter(None, ends))
    if last == first:
        return dotted(last)
    return f"{dotted(first) * (first != OLDEST_SUPPORTED)} to {dotted(last)}".strip()


def patches() -> Rows:
    yield "Name", "With it", "torch"
    for family in FAMILIES:
        why = re.sub(r"\w*[_(]\S*[\w)]|put_", r"`\g<0>`", family.why)
        spans = [row.versions["xpu"] for row in family.operators if row.function]
        yield f"`{family.name}`", why, _versions(spans) or "CUDA only"


def operators() -> Rows:
    yield "Operator", "The stock error starts with", "XPU", "CUDA"
    for row in (row for family in FAMILIES for row in family.operators):
        lacking = _versions([row.xpu_lacks])
        if row.function or lacking:  # any other concerns only torch.compile
            xpu = filter(None, [_versions([row.versions["xpu"]]), lacking and f"CPU: {lacking}"])
            name, error = row.name.partition("::")[2], row.stock_error and f"`{row.stock_error}`"
            yield f"`{name}`", error, "; ".join(xpu), _versions([row.versions["cuda"]])


def _results(name: str) -> Any:
    return json.loads((HERE / "results" / f"{name}.json").read_text())["results"]


def _beside(ours: float, stock: float, digits: int = 2) -> str:
    return f"{ours:.{digits}f} ({ours / stock:.2f}×)"


def operator_times() -> Rows:
    yield (
        "Case", "Wall: stock", "ours", "One thread: stock", "ours", "Device: stock", "ours",
        "MiB: stock, ours", "Route `torch`", "torch's own",
    )  # fmt: skip
    for name, row in _results("operators").items():
        stock, ours, own = row["stock"], row["ours"], row.get("torch deterministic")
        yield (
            name, f"{stock['ms']:.2f}", _beside(ours["ms"], stock["ms"]),
            f"{stock['one_thread_ms']:.2f}", _beside(ours["one_thread_ms"], stock["one_thread_ms"]),
            f"{stock['device_ms']:.2f}", _beside(ours["device_ms"], stock["device_ms"]),
            f"{stock['mib']:.0f}, {ours['mib']:.0f}", f"{row['route torch']['ms']:.1f}",
            f"{own['ms']:.1f}" if own else "",
        )  # fmt: skip


def training() -> Rows:
    yield (
        "Model",
        "Stock step, ms",
        "Deterministic",
        "Without the fill",
        "Two stock runs",
        "Two of ours",
    )
    for name, row in _results("training").items():
        stock, ours, unfilled = row["step_ms"].values()
        yield (
            name,
            f"{stock:.0f}",
            _beside(ours, stock, 0),
            _beside(unfilled, stock, 0),
            *row["weights"].values(),
        )


def _attention(kind: str, figure: str) -> dict[str, dict[str, float]]:
    """One figure for each case and mode, from one kind of the benchmark's rows."""
    return {
        name.removeprefix(f"{kind}: "): {mode: figures[figure] for mode, figures in row.items()}
        for name, row in _results("attention").items()
        if name.startswith(f"{kind}: ")
    }


def _ratios(cases: dict[str, dict[str, float]], mode: str, base: str = "stock") -> list[float]:
    return [modes[mode] / modes[base] for modes in cases.values()]


def attention_summary() -> Rows:
    yield "Over stock's", "Ours", "torch's deterministic"
    device, wall = _attention("device", "ms"), _attention("call", "ms")
    for name, summary, cases in (
        ("Device time, geometric mean", statistics.geometric_mean, device),
        ("Device time, worst case", max, device),
        ("Wall time, geometric mean", statistics.geometric_mean, wall),
        ("Wall time, worst case", max, wall),
        ("Peak memory, worst case", max, _attention("call", "mib")),
    ):
        yield name, *(f"{summary(_ratios(cases, m)):.2f}×" for m in ("ours", "torch deterministic"))


def attention_calls() -> Rows:
    yield (
        "Case", "Device: stock", "ours", "torch's own", "Wall: stock", "ours", "torch's own",
        "MiB: stock, ours, math",
    )  # fmt: skip
    device, wall = _attention("device", "ms"), _attention("call", "ms")
    for name, mib in _attention("call", "mib").items():
        times = []
        for ms in (device[name], wall[name]):
            others = (_beside(ms[mode], ms["stock"]) for mode in ("ours", "torch deterministic"))
            times += [f"{ms['stock']:.2f}", *others]
        yield name, *times, ", ".join(f"{mib[mode]:.0f}" for mode in ("stock", "ours", "math"))


def attention_route_torch() -> Rows:
    yield (
        "Case", "Device: math", "route `torch`", "Wall: math", "route `torch`",
        "Scratch MiB: math, route `torch`",
    )  # fmt: skip
    device, wall = _attention("device", "ms"), _attention("call", "ms")
    for name, mib in _attention("call", "scratch_mib").items():
        times = []
        for ms in (device[name], wall[name]):
            times += [f"{ms['math']:.2f}", _beside(ms["route torch"], ms["math"])]
        yield name, *times, f"{mib['math']:.0f}, {mib['route torch']:.0f}"


def attention_memory() -> Rows:
    yield "Case", "Stock", "Route `triton`", "Route `torch`"
    scratch = _attention("memory", "scratch_mib")
    for name, peaks in _attention("memory", "mib").items():
        yield name, *(f"{peak:.0f} ({scratch[name][mode]:.0f})" for mode, peak in peaks.items())


def attention_steps() -> Rows:
    yield "Model", "Stock step, ms", "Deterministic"
    for name, ms in _attention("step", "ms").items():
        yield name, f"{ms['stock']:.1f}", _beside(ms["ours"], ms["stock"], 1)


def compiled_models() -> Rows:
    yield "Model", "Stock step, ms", "Deterministic", "Two cold runs", "First loss: eager, compiled"
    for name, row in _results("compiled").items():
        if "weights" in row:
            stock, ours = row["ms"]["stock compiled"], row["ms"]["ours compiled"]
            losses = f"{row['eager_loss']:.4f}, {row['first_loss']:.4f}"
            yield name, f"{stock:.0f}", _beside(ours, stock, 0), row["weights"], losses


def compiled_operators() -> Rows:
    yield "Case", "Stock, compiled", "Ours, eager", "Ours, compiled"
    for name, row in _results("compiled").items():
        if "weights" not in row:
            stock, ms = row["ms"]["stock compiled"], row["ms"]
            yield (
                name,
                f"{stock:.2f}",
                f"{ms['ours eager']:.2f}",
                _beside(ms["ours compiled"], stock),
            )


def handed_on() -> Rows:
    yield "Call", "Stock, µs", "Added, µs"
    for name, row in _results("pass_through").items():
        yield name, str(row["stock_us"]), str(row["added_us"])


def check() -> Rows:
    yield "Model", "Mode", "A step, ms", "Peak MiB"
    for model, modes in _results("check").items():
        for mode, row in modes.items():
            yield model, mode, _beside(row["ms"], modes["plain"]["ms"], 1), str(row["mib"])


def _audited(group: str) -> dict[str, dict[str, Any]]:
    """The audit's rows that are named GROUP/CASE/VARIANT, by case and then by variant."""
    cases: dict[str, dict[str, Any]] = {}
    for name, row in _results("audit").items():
        if name.startswith(f"{group}/"):
            _, case, variant = name.split("/")
            cases.setdefault(case, {})[variant] = row
    return cases


_PRECISIONS = "float32", "TF32", "bfloat16"


def audit_sound() -> Rows:
    def cell(row: dict[str, Any]) -> str:
        kinds = [f"`{finding.split()[0]}`" for finding in row["findings"]]
        return ", ".join([f"{row['share']:.2f}", *kinds])

    yield "Model", *(f"{width}: {each}" for width in ("Thin", "Full") for each in _PRECISIONS)
    full_width = _results("audit_full_width")
    for name, thin in _audited("sound").items():
        full = (full_width.get(f"{name}/{precision}") for precision in _PRECISIONS)
        rows = *(thin[precision] for precision in _PRECISIONS), *full
        yield name, *(cell(row) if row else "" for row in rows)


def audit_planted() -> Rows:
    def cell(share: str | None) -> str:
        if share is None:
            return "no finding"
        return "found" if share == "inf" else f"{float(share):,.0f}"

    yield "Fault", "In a kernel: float32", "bfloat16", "In Inductor: float32", "bfloat16"
    for name, rows in _audited("planted").items():
        yield name, *map(cell, [*rows["kernel"].values(), *rows["Inductor"].values()])


def audit_smallest() -> Rows:
    columns = [_results("audit")[f"smallest errors/{precision}"] for precision in _PRECISIONS]
    yield "Operator", *_PRECISIONS
    for name in columns[0]:
        yield f"`{name}`", *(f"{column[name]:f}".rstrip("0") for column in columns)


def audit_cost() -> Rows:
    steps, cost = (1, 2, 10, 20), _results("audit_cost")["cost"]
    yield "Mode", "Seconds for 1 step", *(f"{count} steps" for count in steps[1:]), "Peak MiB"
    for mode in ("plain", "audit"):
        seconds = (f"{cost[mode]['seconds'][count - 1]:.1f}" for count in steps)
        yield mode, *seconds, str(cost[mode]["mib"])


def _compared(kind: str) -> Rows:
    yield "Model", "Change", "Verdicts", "Shares"
    for name, rows in _results("compare").items():
        if name.startswith(f"{kind}/"):
            verdicts = collections.Counter(row["verdict"] or "none" for row in rows)
            shares = sorted(row["share"] for row in rows)
            span = dict.fromkeys(
                f"{x:,.0f}" if x >= 10 else f"{x:.2f}" for x in (shares[0], shares[-1])
            )
            counted = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
            yield *name.split("/")[1:], counted, " to ".join(span)


def compare_sound() -> Rows:
    return _compared("sound")


def compare_real() -> Rows:
    return _compared("real")


def compare_small() -> Rows:
    return _compared("small")


def compare_cost() -> Rows:
    yield "Two plain runs, s", "`compare`, s", "A baseline, MB"
    times, size = _results("compare_time"), _results("compare_size")["bytes"]
    yield f"{times['plain']:.0f}", _beside(times["compare"], times["plain"], 0), f"{size / 1e6:.1f}"


def portable_bits() -> Rows:
    yield "Setting", "Models", "Same weights", "Same after 200 steps", "Same in each batch"
    first, *_ = (settings := _results("portable_bits")).values()
    for setting, found in settings.items():

        def agreeing(key: str, found: Any = found) -> str:
            models = [name for name in found if key in found[name]]
            same = (_digests(found[name][key]) == _digests(first[name][key], 1) for name in models)
            return f"{sum(same)} of {len(models)}"

        yield setting, str(len(found)), *map(agreeing, ("weights", "later", "outputs"))


def _digests(found: str | list[str], most: int | None = None) -> set[str]:
    return {found} if isinstance(found, str) else set(found[:most])


def portable_accuracy() -> Rows:
    yield "Model", "Type", "Typical: stock", "portable", "Worst: stock", "portable", "Over stock's"
    for name, row in _results("portable_accuracy").items():
        for dtype in ("float32", "bfloat16", "float16"):
            both = row[f"{dtype} stock"], row[f"{dtype} portable"]
            errors = (f"{each[kind]:.2e}" for kind in ("typical", "worst") for each in both)
            over = both[1].get("over_stock")
            yield name, dtype, *errors, f"{over:.3f}×" if over else ""


def _on_a_gpu(row: str, figure: str = "ms") -> dict[str, tuple[float, float]]:
    """For each case of the row, the portable mode's figure and stock's."""
    return {
        case.partition(": ")[2]: (found["portable"][figure], found["stock"][figure])
        for case, found in _results("portable_gpu").items()
        if case.startswith(f"{row}: ")
    }


def _pair(ours: float, stock: float, digits: int = 1) -> tuple[str, str]:
    return f"{stock:.{digits}f}", _beside(ours, stock, digits)


def portable_summary() -> Rows:
    yield "Case", "Stock runs in", "Geometric mean", "Range"
    for title, stock_runs_in, row, figure in (
        ("Large products and convolutions", "float32, TF32 off", "layers in float32", "device_ms"),
        ("Large products and convolutions", "bfloat16", "layers in bfloat16", "device_ms"),
        ("Training steps", "float32, TF32 off", "steps in float32", "ms"),
        ("Training steps", "torch's defaults", "steps with torch's defaults", "ms"),
        ("Inference", "bfloat16", "inference in bfloat16", "ms"),
        ("Inference in a captured graph", "bfloat16", "captured inference in bfloat16", "ms"),
        ("Peak memory of a step", "float32, TF32 off", "steps in float32", "MiB"),
    ):
        ratios = [ours / stock for ours, stock in _on_a_gpu(row, figure).values()]
        ratios = [ratio for ratio in ratios if ratio > 0.05]  # or stock's kernel is absurd
        mean = statistics.geometric_mean(ratios)
        yield title, stock_runs_in, f"{mean:.2f}×", f"{min(ratios):.2f} to {max(ratios):.2f}"


def portable_steps() -> Rows:
    yield (
        "Model", "TF32 off: stock", "portable", "Defaults: stock", "portable",
        "Device: stock", "portable", "MiB: stock", "portable",
    )  # fmt: skip
    exact, defaults = _on_a_gpu("steps in float32"), _on_a_gpu("steps with torch's defaults")
    others = [_on_a_gpu("steps in float32", figure) for figure in ("device_ms", "MiB")]
    for name in exact:
        yield name, *(cell for each in (exact, defaults, *others) for cell in _pair(*each[name], 0))


def portable_inference() -> Rows:
    yield "Model and batch", "Eager: stock", "portable", "Captured: stock", "portable"
    captured = _on_a_gpu("captured inference in bfloat16")
    for name, eager in _on_a_gpu("inference in bfloat16").items():
        yield name, *_pair(*eager), *(_pair(*captured[name]) if name in captured else ("", ""))


def portable_layers() -> Rows:
    yield "Layer", "float32: stock", "portable", "bfloat16: stock", "portable"
    wide, half = (_on_a_gpu(f"layers in {dtype}", "device_ms") for dtype in ("float32", "bfloat16"))
    for name in wide:
        yield name, *_pair(*wide[name], 2), *_pair(*half[name], 2)


def portable_on_the_cpu() -> Rows:
    yield "Model", "Stock step, s", "Portable"
    seconds = {
        name.partition(": ")[2]: {mode: figures["ms"] / 1000 for mode, figures in row.items()}
        for name, row in _results("portable_cpu").items()
    }
    for name, row in seconds.items():
        yield name, f"{row['stock']:.1f}", _beside(row["portable"], row["stock"], 1)
    yield "Geometric mean", "", f"{statistics.geometric_mean(_ratios(seconds, 'portable')):.2f}×"


TABLES = {
    table.__name__: table
    for table in (
        patches,
        operators,
        operator_times,
        training,
        attention_summary,
        attention_calls,
        attention_route_torch,
        attention_memory,
        attention_steps,
        compiled_models,
        compiled_operators,
        handed_on,
        check,
        audit_sound,
        audit_planted,
        audit_smallest,
        audit_cost,
        compare_sound,
        compare_real,
        compare_small,
        compare_cost,
        portable_bits,
        portable_accuracy,
        portable_summary,
        portable_steps,
        portable_inference,
        portable_layers,
        portable_on_the_cpu,
    )
}


def with_tables(page: str) -> str:
    def table(region: re.Match[str]) -> str:
        titles, *rows = TABLES[region[1]]()
        lines = [f"| {' | '.join(row)} |" for row in (titles, ["---"] * len(titles), *rows)]
        return "\n".join([f"<!-- table: {region[1]} -->", *lines, "<!-- end -->"])

    return re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", table, page, flags=re.DOTALL)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_tables(path.read_text("utf-8")), "utf-8")
