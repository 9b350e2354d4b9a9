"""The time of `compare` in float32, beside that of its two plain runs, and a baseline's size."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import measuring

TRAINING = """
import sys, torch, torchvision

name, device, batch, side, *flags = sys.argv[1:]
torch.backends.cudnn.allow_tf32 = False
layout = torch.channels_last if "channels_last" in flags else torch.contiguous_format
model = torchvision.models.get_model(name).to(device, memory_format=layout)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
for _ in range(10):
    images = torch.randn(int(batch), 3, int(side), int(side))
    labels = torch.randint(1000, [int(batch)])
    optimizer.zero_grad()
    with torch.autocast(device, torch.bfloat16, enabled="autocast" in flags):
        loss = torch.nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
    loss.backward()
    optimizer.step()
"""


def seconds_for(folder: str, *arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "xpu_compile_enable", *arguments], cwd=folder, check=True)
    return round(time.perf_counter() - start, 1)


def times(folder: str, device: str) -> dict[str, float]:
    seconds_for(folder, "run", "--seed=0", "train.py", "resnet18", device, "2", "224")  # warms up
    commands = [f"train.py resnet50 {device} 32 224 {flag}" for flag in ("", "channels_last")]
    plain = sum(seconds_for(folder, "run", "--seed=0", *each.split()) for each in commands)
    return {"plain": round(plain, 1), "compare": seconds_for(folder, "compare", *commands)}


def size(folder: str, device: str) -> dict[str, float]:
    """Of torchvision's models with about 100 million parameters, this has the most tensors."""
    seconds_for(
        folder, "compare", "--save=saved", f"train.py efficientnet_v2_l {device} 2 64 autocast"
    )
    return {"bytes": Path(folder, "saved").stat().st_size}


def main() -> None:
    parts = {"time": times, "size": size}
    parser = measuring.parser_for(__doc__)
    parser.add_argument("part", choices=parts)
    options = parser.parse_args()
    os.environ["XPU_COMPILE_ENABLE_DEVICES"] = options.device
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(TRAINING)
        results = parts[options.part](folder, options.device)
    print(results)
    measuring.save(options, results)


if __name__ == "__main__":
    main()
