"""Whether `compare` tells sound changes from real ones, and by what margin.

It runs the variants of each training in this process, as `assert_unchanged` does, and fails on a
false alarm or on a real change that is called rounding.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import json
import multiprocessing
import sys
import warnings
from typing import Any

import compare_cases
import measuring
import torch
from compare_cases import Setup

import xpu_compile_enable as xce
from xpu_compile_enable.compare import functions, procedure
from xpu_compile_enable.compare.procedure import Comparison

CASES = {
    f"{kind}/{case.model}/{case.name}": case
    for kind in ("sound", "real", "small")
    for case in getattr(compare_cases, kind.upper())
}


def figures(comparison: Comparison) -> dict[str, Any]:
    """A share is an error over its allowance, so a difference has a share above 1."""
    judgements = [each for each in (comparison.judgement, comparison.as_they_are) if each]
    readings = (each for judgement in judgements for each in judgement.readings)
    share = max((each.share for each in readings), default=0)
    return {
        "verdict": comparison.verdict,
        "share": float(f"{min(share, 1e9):.3g}"),
        "first": comparison.first and " ".join(map(str, comparison.first.key)),
        "sensitivity": {
            what: float(f"{min(value, 1e9):.2g}")
            for what, value in (judgements[0].sensitivity() if judgements else {}).items()
        },
    }


def judge_group(names: list[str], seed: int, options: argparse.Namespace) -> list[dict[str, Any]]:
    """Judge cases that have the same first run, which is measured once."""
    cases = [CASES[name] for name in names]
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    xce.enable(devices=options.device)
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.manual_seed(seed)
    model, train = compare_cases.MODELS[cases[0].model](options.small)
    setup = Setup(options.device, **dict(cases[0].shared))
    first = functions.subject(train, (model, setup), seed)
    seconds = (functions.subject(train, (model, setup._replace(**c.change)), seed) for c in cases)
    return [figures(procedure.compare(first, second)) for second in seconds]


def main() -> int:
    parser = measuring.parser_for(__doc__)
    parser.add_argument("--models", nargs="+", default=[*compare_cases.MODELS])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--small", action="store_true", help="use thin models")
    parser.add_argument("--jobs", type=int, default=1, help="processes that work side by side")
    options = parser.parse_args()

    groups: dict[Any, list[str]] = {}
    for name, case in CASES.items():
        if case.model in options.models:
            groups.setdefault((case.model, case.shared, case in compare_cases.SMALL), []).append(
                name
            )
    results: dict[str, list[dict[str, Any]]] = {}
    spawning = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(options.jobs, spawning) as pool:
        jobs = {
            pool.submit(judge_group, group, seed, options): group
            for group in sorted(groups.values(), key=len, reverse=True)
            for seed in range(1 if group[0].startswith("small") else options.seeds)
        }
        for job in concurrent.futures.as_completed(jobs):
            for name, found in zip(jobs[job], job.result()):
                results.setdefault(name, []).append(found)
                print(name, json.dumps(found), flush=True)
    measuring.save(options, {name: results[name] for name in CASES if name in results})
    wrong = {"sound": ["different"], "real": ["identical", "rounding"], "small": []}
    return any(
        row["verdict"] in wrong[name.partition("/")[0]] for name in results for row in results[name]
    )


if __name__ == "__main__":
    sys.exit(main())
