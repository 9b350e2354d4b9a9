"""Every kernel compiles for Intel GPUs. This runs none of them. Run it with `nox -s intel`."""

import importlib
import importlib.metadata
import json
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

has_intel_triton = any(d.name == "triton-xpu" for d in importlib.metadata.distributions())
pytestmark = pytest.mark.skipif(
    not (has_intel_triton and shutil.which("ocloc")), reason="needs triton-xpu and ocloc"
)


def compile_kernels(shapes):
    script = Path(__file__).with_name("compile_kernels.py")
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    command = [sys.executable, script, json.dumps(shapes)]
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in result.stdout.splitlines()]


def spilling(reports):
    return [report for report in reports if "spill" in report["log"]]


@pytest.fixture(scope="module")
def reports():
    return compile_kernels({})


def test_every_kernel_builds_for_both_families(reports):
    from xpu_compile_enable.ops.kernels.launching import Kernel

    from xpu_compile_enable.ops import kernels

    names = {
        name.lstrip("_")
        for module in pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}.")
        for name, value in vars(importlib.import_module(module.name)).items()
        if isinstance(value, Kernel)
    }
    assert {(r["kernel"], r["device"]) for r in reports} == {
        (n, d) for n in names for d in ("pvc", "dg2")
    }
    assert [report for report in reports if not report["built"]] == []


def test_no_kernel_spills_registers(reports):
    assert spilling(reports) == []


def test_a_block_that_is_too_large_is_seen_to_spill():
    assert spilling(compile_kernels({"find_starts": {"LISTS": 1024, "num_warps": 1}}))
