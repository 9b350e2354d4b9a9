"""Is whole-model training repeatable, and what does determinism cost a step?

By default this trains each model in two deterministic processes with the plugin and in two stock
ones, and times its step. With --mode it is one such process, and prints JSON lines.
"""

from __future__ import annotations

import argparse
import gc
import hashlib
import json
import statistics
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

import models
import torch
from measuring import MODES, parser_for, save, set_mode

ROUNDS = 8
Record = dict[str, Any]


def weights_hash(model: torch.nn.Module) -> str:
    """Hashes only the parameters: batch norm's statistics change even if nothing is learned."""
    digest = hashlib.sha256()
    for parameter in model.parameters():
        digest.update(parameter.detach().cpu().contiguous().numpy())
    return digest.hexdigest()[:16]


def stepper(
    model: Any, batch: Any, loss_of: Any, make_optimizer: Any, device: torch.device
) -> Callable[[], tuple[float, float]]:
    """A function that trains one step, and returns its loss and its seconds."""
    optimizer = make_optimizer(model.parameters())

    def step() -> tuple[float, float]:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = loss_of(model, *batch)
        loss.backward()
        optimizer.step()
        getattr(torch, device.type).synchronize(device)
        seconds = time.perf_counter() - start
        if not loss.isfinite():
            raise RuntimeError(f"the loss is {loss.item()}")
        return loss.item(), seconds

    return step


def train(name: str, device: torch.device, *, small: bool, steps: int) -> Record:
    model, *rest = models.build(name, small=small, device=device)
    step, untrained = stepper(model, *rest, device), weights_hash(model)
    losses, seconds = zip(*(step() for _ in range(steps)))
    trained = weights_hash(model)
    if trained == untrained:
        raise RuntimeError("the weights did not change")
    return {"hash": trained, "loss": losses[-1], "first_step_s": round(seconds[0], 2)}


def run_one_process(options: argparse.Namespace) -> None:
    """Print a record for each model."""
    set_mode(options.mode, options.device)
    for name in options.models:
        try:
            record = train(
                name, torch.device(options.device), small=options.small, steps=options.steps
            )
        except Exception as error:  # the other models' figures are still worth having
            traceback.print_exc()
            record = {"error": repr(error)}
        print(json.dumps({"model": name, **record}), flush=True)
        _release_memory(options.device)


def _release_memory(device: str) -> None:
    gc.collect()
    if device != "cpu":
        getattr(torch, device).empty_cache()


def hashes_of_two_processes(mode: str) -> list[dict[str, str | None]]:
    command = [sys.executable, __file__, *sys.argv[1:], "--mode", mode]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    outputs = [process.communicate()[0].splitlines() for process in processes]
    records = [
        [json.loads(line) for line in lines if line.startswith('{"model"')] for lines in outputs
    ]
    return [{record["model"]: record.get("hash") for record in run} for run in records]


def step_ms_by_mode(name: str, options: argparse.Namespace) -> dict[str, float]:
    """The modes take turns in one process, since a host's speed varies more than they differ."""
    device = torch.device(options.device)
    step = stepper(*models.build(name, small=options.small, device=device), device)
    seconds: dict[str, list[float]] = {mode: [] for mode in ("stock", "ours", "ours, no fill")}
    for _ in range(ROUNDS):
        for mode, times in seconds.items():
            set_mode(mode, options.device)
            times += [step()[1] for _ in range(4)][1:]
    return {mode: round(1000 * statistics.median(times), 1) for mode, times in seconds.items()}


def compare(options: argparse.Namespace) -> bool:
    """Whether each deterministic pair ended with the same weights."""
    with ThreadPoolExecutor() as pool:
        runs = dict(zip(("stock", "ours"), pool.map(hashes_of_two_processes, ("stock", "ours"))))
    results: dict[str, Record] = {}
    for name in options.models:
        weights = {mode: _verdict(*(run.get(name) for run in pair)) for mode, pair in runs.items()}
        step_ms = {} if "failed" in weights.values() else step_ms_by_mode(name, options)
        results[name] = {"weights": weights, "step_ms": step_ms}
        print(name, json.dumps(results[name]), flush=True)
        save(options, results)
        _release_memory(options.device)
    return all(result["weights"]["ours"] == "identical" for result in results.values())


def _verdict(first: str | None, second: str | None) -> str:
    return "failed" if None in (first, second) else "identical" if first == second else "differ"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--models", nargs="+", choices=models.NAMES, default=models.NAMES)
    parser.add_argument("--small", action="store_true", help="thin models and tiny images")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--mode", choices=MODES)
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    if not getattr(torch, options.device).is_available():
        parser.error(f"torch finds no {options.device} device")
    if options.mode:
        run_one_process(options)
    elif not compare(options):
        sys.exit("two deterministic runs did not agree")


if __name__ == "__main__":
    main()
