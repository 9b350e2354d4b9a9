"""What the compiler made of every kernel. With --intel, also what ocloc makes of that."""

import functools
import gc
import importlib
import pkgutil
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from support.catalog import SAMPLES, dtype_with_kernels
from support.comparing import determinism, recording
from support.intel_cpu.ocloc import build
from torchvision.ops import roi_align

import xpu_compile_enable as xce
from xpu_compile_enable import primitives
from xpu_compile_enable.cli.verify import portable as digests
from xpu_compile_enable.runtime import choices

pytestmark = pytest.mark.kernels
FAMILIES = ("pvc", "dg2")  # Data Center GPU Max, and Arc A-series
FLOAT_ATOMIC = re.compile(r"tt\.atomic_\w+.*ptr<b?f\d+")


@pytest.fixture(scope="module")
def kernels(device):
    """Every kernel by name, after each sample has run on route "auto", with its self-checks."""
    if device == "cpu":
        pytest.skip("needs --intel, or --device cuda or xpu")
    from xpu_compile_enable.runtime.launching import Kernel

    for module in pkgutil.walk_packages(primitives.__path__, f"{primitives.__name__}."):
        importlib.import_module(module.name)
    # Finding the types turns the plugin off, so it comes first.
    cases = [(sample, dtype_with_kernels(family, sample)) for family, sample in SAMPLES]
    with xce.enabled(devices=device), determinism():
        for sample, dtype in cases:
            if sample.without != device:
                sample.run(device, dtype)
    with xce.enabled(portable=True):  # so these are the bits of Intel's compiled code too
        assert digests.judge("portable transformer", torch.device(device)).detail == ""
        # That has no sum so long or so short, and none of these operators.
        ones = torch.ones(3, 8000, device=device)
        assert (torch.avg_pool1d(ones @ ones.T @ ones, 2) == 24000).all()
        maps = torch.ones(1, 16, 5, 5, device=device, requires_grad=True)
        larger = F.interpolate(F.conv2d(maps, maps[:, :, :3, :3], stride=2), 4, mode="bilinear")
        pooled = roi_align(maps * larger.mean(), [ones.new_tensor([[0, 0, 3, 3]])], 2)
        assert (pooled == 144).all() and torch.autograd.grad(pooled.sum(), maps)[0].all()
    return {k.jit.__name__: k for k in gc.get_objects() if type(k) is Kernel}


def compiled_forms(kernel):
    return [compiled for compiled, *_ in kernel.compiled.values()]


def test_every_kernel_ran_and_passed_its_self_check(kernels):
    assert [name for name, kernel in kernels.items() if not kernel.compiled] == []
    assert {choice.route for choice in choices.settled.values()} == {"triton"}


def test_no_kernel_has_a_floating_point_atomic(kernels):
    sources = [form.asm["ttir"] for kernel in kernels.values() for form in compiled_forms(kernel)]
    assert any("tt.atomic_rmw" in source for source in sources)  # the integer ones
    assert [found for source in sources for found in FLOAT_ATOMIC.findall(source)] == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_self_check_builds_the_very_kernels_that_a_call_then_needs(
    kernels, device, monkeypatch, dtype
):
    """So none runs unchecked. Those calls then also take the launcher's fast path."""
    from xpu_compile_enable.runtime.launching import Kernel
    from xpu_compile_enable.runtime.routes import Primitive

    launch, settle, checked, used = Kernel.__call__, Primitive._settle, set(), set()
    into = [used]

    def launching(kernel, grid, *args, **options):
        into[-1].add(
            (kernel.jit.__name__, *[a.dtype for a in args if torch.is_tensor(a)], *options.items())
        )
        launch(kernel, grid, *args, **options)

    def settling(primitive, key):
        into.append(checked)
        return settle(primitive, key), into.pop()

    monkeypatch.setattr(Kernel, "__call__", launching)
    monkeypatch.setattr(Primitive, "_settle", lambda *args: settling(*args)[0])
    monkeypatch.setattr(choices, "settled", {})
    with xce.enabled(devices=device), determinism(), recording() as served:
        for _, sample in SAMPLES:
            if sample.without != device:
                try:
                    sample.run(device, dtype)
                except RuntimeError as error:
                    assert "not implemented for" in str(error)
    assert served and used - checked == set()
    assert {choice.route for choice in choices.settled.values()} == {"triton"}


@pytest.fixture
def intel(request):
    if not request.config.getoption("--intel"):
        pytest.skip("needs --intel")


@pytest.mark.parametrize("family", FAMILIES)
def test_no_kernel_spills_registers_on_intel_gpus(intel, kernels, family):
    """Each form that has run in this process, but those in float64, which Arc lacks.

    A GPU gets other forms of the matrix products: test_attention_on_matrix_units.py and
    test_exact_products.py build those.
    """
    forms = {
        form.hash: form
        for kernel in kernels.values()
        for form in compiled_forms(kernel)
        if "f64" not in form.asm["ttir"] and "tt.dot" not in form.asm["ttir"]
    }.values()
    with ThreadPoolExecutor(2) as pool:
        logs = pool.map(
            functools.partial(build, family=family), [form.asm["spv"] for form in forms]
        )
    assert [(f.name, f.src.constants) for f, log in zip(forms, logs) if "spill" in log] == []


def test_a_block_that_is_too_large_is_seen_to_spill(intel, kernels):
    from xpu_compile_enable.runtime.launching import intel_options

    keys = torch.zeros(2, dtype=torch.int32, device="xpu")
    options = {"LISTS": 1024, "num_warps": 1, **intel_options()}
    form = kernels["_find_starts"].jit[1,](keys, keys.clone(), 2, 1, 2, **options)
    assert "spill" in build(form.asm["spv"], "dg2")
