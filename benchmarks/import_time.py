"""What the plugin adds to `import torch`: python benchmarks/import_time.py [--runs N]

The time of `import torch` varies by more than the plugin costs. So each fresh process imports
torch with autoload off, and then times the two steps that torch takes for an entry point.
"""

import argparse
import os
import statistics
import subprocess
import sys

BUDGET_MS = 20
MEASUREMENT = """
import time
start = time.perf_counter()
import torch
imported = time.perf_counter()
import xpu_compile_enable
xpu_compile_enable._autoload()
activated = time.perf_counter()
assert any(patch.state == "active" for patch in xpu_compile_enable.status())
print(torch.__version__, 1000 * (imported - start), 1000 * (activated - imported))
"""


def measure() -> tuple[str, float, float]:
    environment = {**os.environ, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "XPU_COMPILE_ENABLE": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    output = subprocess.check_output([sys.executable, "-c", MEASUREMENT], env=environment)
    version, torch_ms, plugin_ms = output.decode().split()
    return version, float(torch_ms), float(plugin_ms)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=11)
    runs = parser.parse_args().runs
    if runs < 1:
        parser.error("--runs must be at least 1")

    measure()  # writes the .pyc files
    versions, torch_ms, plugin_ms = zip(*(measure() for _ in range(runs)))
    median = statistics.median(plugin_ms)
    print(f"import torch {versions[0]}: {statistics.median(torch_ms):.0f} ms")
    print(
        f"the plugin adds {median:.1f} ms (median of {runs}, {min(plugin_ms):.1f} to "
        f"{max(plugin_ms):.1f}); its budget is {BUDGET_MS} ms"
    )
    return int(median >= BUDGET_MS)


if __name__ == "__main__":
    sys.exit(main())
