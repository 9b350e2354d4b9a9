"""A Triton whose launcher has changed. That needs compiled kernels: --intel, or --device."""

from __future__ import annotations

import pytest
import torch
import triton
import triton.language as tl
from triton.compiler import CompiledKernel

from xpu_compile_enable.runtime import direct_launch
from xpu_compile_enable.runtime.launching import Kernel

pytestmark = pytest.mark.kernels
METADATA = 6  # its place among the launcher's arguments


def add(values: tl.tensor, amount: tl.int32, BLOCK: tl.constexpr):
    places = values + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(places, tl.load(places) + amount)


@pytest.fixture
def add_three_times(device, monkeypatch):
    """Checks the sums, and tells whether the later launches were direct."""
    if device == "cpu":
        pytest.skip("the interpreter has no launcher")
    monkeypatch.setattr(direct_launch, "works", {})

    def run():
        kernel, values = Kernel(add), torch.arange(64, dtype=torch.int32).to(device)
        for amount in (1, 10, 100):
            kernel((2, 1), values, amount, BLOCK=32)
        assert values.tolist() == list(range(111, 175))
        assert direct_launch.works == {device: bool(kernel.compiled)}
        return bool(kernel.compiled)

    return run


def test_this_triton_is_launched_directly(add_three_times):
    assert add_three_times()


def test_a_launcher_that_rejects_our_arguments(add_three_times, monkeypatch):
    driver = triton.runtime.driver.active
    make_launcher, make_metadata = driver.launcher_cls, CompiledKernel.launch_metadata

    def make_strict_launcher(*description):
        launcher = make_launcher(*description)

        def launch(*args):
            (metadata,) = args[METADATA]  # None is a TypeError
            launcher(*args[:METADATA], metadata, *args[METADATA + 1 :])

        return launch

    monkeypatch.setattr(driver, "launcher_cls", make_strict_launcher)
    monkeypatch.setattr(CompiledKernel, "launch_metadata", lambda *args: [make_metadata(*args)])
    assert not add_three_times()


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda args: (*args[:4], 0, *args[4:]), id="one more argument"),
        pytest.param(lambda args: (args[3], *args[:3], *args[4:]), id="the stream comes first"),
    ],
)
def test_a_triton_that_passes_other_arguments(add_three_times, monkeypatch, change):
    """An empty launch alone could miss these, and then a real one would go wrong."""
    make_runner = CompiledKernel.__getitem__

    def make_changed_runner(kernel, grid):
        run = kernel.run
        kernel.run = lambda *args: run(*change(args))
        return make_runner(kernel, grid)

    monkeypatch.setattr(CompiledKernel, "__getitem__", make_changed_runner)
    assert not add_three_times()
