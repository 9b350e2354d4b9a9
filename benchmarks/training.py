"""Is whole-model training repeatable, and what does determinism cost a step?

By default this trains each model in two deterministic processes with the plugin and in two stock
ones, times its step, and prints a table.
With --deterministic it is one such process, and prints JSON lines.
"""

from __future__ import annotations

import argparse
import gc
import hashlib
import json
import os
import statistics
import subprocess
import sys
import time
import traceback
import warnings
from typing import Any, Callable

import models
import torch

import xpu_compile_enable as xce

ROUNDS = 4
Record = dict[str, Any]


def weights_hash(model: torch.nn.Module) -> str:
    """Of the parameters alone: batch norm's statistics change even if nothing is learned."""
    digest = hashlib.sha256()
    for parameter in model.parameters():
        digest.update(parameter.detach().cpu().contiguous().numpy())
    return digest.hexdigest()[:16]


def set_mode(mode: str, device: torch.device) -> None:
    """ "warn" is what torch's deterministic mode costs by itself, with the stock kernels."""
    if mode == "on":
        xce.enable(devices=device.type)
    else:
        xce.disable()
    torch.use_deterministic_algorithms(mode != "off", warn_only=mode == "warn")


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


def measure(name: str, options: argparse.Namespace) -> Record:
    device = options.device
    gpu = None if device.type == "cpu" else getattr(torch, device.type)
    gc.collect()  # the previous model
    if gpu:
        gpu.init()
        gpu.reset_peak_memory_stats(device)
    record = train(name, device, small=options.small, steps=options.steps)
    return {**record, "peak_mib": gpu and round(gpu.max_memory_allocated(device) / 2**20)}


def run_one_process(options: argparse.Namespace) -> bool:
    """Print a record for each model, and return whether all of them trained."""
    set_mode(options.deterministic, options.device)
    all_trained = True
    for name in options.models:
        try:
            record = measure(name, options)
        except Exception as error:  # the other models' figures are still worth having
            traceback.print_exc()
            record, all_trained = {"error": repr(error)}, False
        print(json.dumps({"model": name, "deterministic": options.deterministic, **record}))
        sys.stdout.flush()
    return all_trained


def records_of_a_new_process(deterministic: str) -> list[Record]:
    command = [sys.executable, __file__, *sys.argv[1:], "--deterministic", deterministic]
    records = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            if line.startswith('{"model"'):
                records.append(json.loads(line))
    return records


def step_ms_by_mode(name: str, options: argparse.Namespace) -> dict[str, float]:
    """The modes take turns in one process, since a host's speed varies more than they differ."""
    step = stepper(*models.build(name, small=options.small, device=options.device), options.device)
    seconds: dict[str, list[float]] = {mode: [] for mode in ("off", "warn", "on")}
    for _ in range(ROUNDS):
        for mode, times in seconds.items():
            set_mode(mode, options.device)
            times += [step()[1] for _ in range(4)][1:]
    return {mode: 1000 * statistics.median(times) for mode, times in seconds.items()}


def compare(options: argparse.Namespace) -> bool:
    """Print the table, and return whether each deterministic pair ended with the same weights."""
    records = [row for mode in ("on", "off") * 2 for row in records_of_a_new_process(mode)]
    print(f"\ntorch {torch.__version__}, {device_name(options.device)}, {options.steps} steps\n")
    print(
        "| Model | Stock step, ms | `warn_only`, no plugin | Deterministic "
        "| Peak MiB: stock, deterministic | Stock weights | Deterministic weights |"
    )
    print("|---" * 7 + "|")
    repeatable = True
    for name in options.models:
        trained = [row for row in records if row["model"] == name and "hash" in row]
        stock, ours = ([row for row in trained if row["deterministic"] == m] for m in ("off", "on"))
        cells = ["failed"] * 6
        if len(trained) == 4:
            cells = table_cells(step_ms_by_mode(name, options), stock, ours)
        print("| " + " | ".join([name, *cells]) + " |", flush=True)
        repeatable &= cells[-1] == "identical"
    return repeatable


def table_cells(step_ms: dict[str, float], *pairs: list[Record]) -> list[str]:
    return [
        f"{step_ms['off']:.0f}",
        *(f"{step_ms[m]:.0f} ({step_ms[m] / step_ms['off']:.2f}×)" for m in ("warn", "on")),
        ", ".join(str(first["peak_mib"] or "–") for first, _ in pairs),
        *("identical" if first["hash"] == second["hash"] else "differ" for first, second in pairs),
    ]


def device_name(device: torch.device) -> str:
    return "CPU" if device.type == "cpu" else getattr(torch, device.type).get_device_name(device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", required=True, choices=["xpu", "cuda", "cpu"])
    parser.add_argument("--models", nargs="+", choices=models.NAMES, default=models.NAMES)
    parser.add_argument("--small", action="store_true", help="thin models and tiny images")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--deterministic", choices=["on", "off"])
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    if not getattr(torch, options.device).is_available():
        parser.error(f"torch finds no {options.device} device")
    options.device = torch.device(options.device)
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    warnings.filterwarnings("ignore", ".*warn_only=True")
    sys.exit(0 if (run_one_process if options.deterministic else compare)(options) else 1)


if __name__ == "__main__":
    main()
