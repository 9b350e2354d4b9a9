"""Is whole-model training repeatable, and what does determinism cost a step?

By default this trains each model in two deterministic processes with the plugin and in two stock
ones, then prints a table. With --deterministic it is one such process, and prints JSON lines.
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
from typing import Any

import models
import torch

import xpu_compile_enable as xce

WARM_UP_STEPS = 2
Record = dict[str, Any]


def weights_hash(model: torch.nn.Module) -> str:
    """Of the parameters alone: batch norm's statistics change even if nothing is learned."""
    digest = hashlib.sha256()
    for parameter in model.parameters():
        digest.update(parameter.detach().cpu().contiguous().numpy())
    return digest.hexdigest()[:16]


def train(name: str, device: torch.device, *, small: bool, steps: int) -> Record:
    model, batch, loss_of, make_optimizer = models.build(name, small=small, device=device)
    optimizer = make_optimizer(model.parameters())
    untrained = weights_hash(model)
    seconds = []
    for step in range(steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = loss_of(model, *batch)
        loss.backward()
        optimizer.step()
        getattr(torch, device.type).synchronize(device)
        seconds.append(time.perf_counter() - start)
        if not loss.isfinite():
            raise RuntimeError(f"the loss is {loss.item()} at step {step}")
    trained = weights_hash(model)
    if trained == untrained:
        raise RuntimeError("the weights did not change")
    return {
        "hash": trained,
        "loss": loss.item(),
        "first_step_s": round(seconds[0], 2),
        "step_ms": round(1000 * statistics.median(seconds[WARM_UP_STEPS:]), 2),
    }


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
    if options.deterministic == "on":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        xce.enable(devices=options.device.type)
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = not options.no_fill
    else:
        xce.disable()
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


def compare(options: argparse.Namespace) -> bool:
    """Print the table, and return whether each deterministic pair ended with the same weights."""
    records = [row for mode in ("on", "off") * 2 for row in records_of_a_new_process(mode)]
    print(f"\ntorch {torch.__version__}, {device_name(options.device)}, {options.steps} steps\n")
    print(
        "| Model | Stock step, ms | Deterministic step, ms | Ratio "
        "| Peak MiB: stock, deterministic | Stock weights | Deterministic weights |"
    )
    print("|---" * 7 + "|")
    repeatable = True
    for name in options.models:
        trained = [row for row in records if row["model"] == name and "hash" in row]
        stock, ours = ([row for row in trained if row["deterministic"] == m] for m in ("off", "on"))
        cells = table_cells(stock, ours) if len(trained) == 4 else ["failed"] * 6
        print("| " + " | ".join([name, *cells]) + " |")
        repeatable &= cells[-1] == "identical"
    return repeatable


def table_cells(stock: list[Record], ours: list[Record]) -> list[str]:
    pairs = stock, ours
    stock_ms, our_ms = (statistics.mean(row["step_ms"] for row in pair) for pair in pairs)
    return [
        f"{stock_ms:.1f}",
        f"{our_ms:.1f}",
        f"{our_ms / stock_ms:.2f}",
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
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--deterministic", choices=["on", "off"])
    parser.add_argument(
        "--no-fill", action="store_true", help="turn off torch's filling of uninitialised memory"
    )
    options = parser.parse_args()
    if options.steps <= WARM_UP_STEPS:
        parser.error(f"--steps must exceed the {WARM_UP_STEPS} that warm up")
    if not getattr(torch, options.device).is_available():
        parser.error(f"torch finds no {options.device} device")
    options.device = torch.device(options.device)
    sys.exit(0 if (run_one_process if options.deterministic else compare)(options) else 1)


if __name__ == "__main__":
    main()
