"""Attention's kernels, compiled for the matrix units of Intel's GPUs. It needs --intel.

The CPU has no such units, so the forms that the other tests run multiply with scalar code.
"""

from functools import partial

import pytest
import torch
from support.attention import attend, attention, inputs
from support.comparing import leaf, noise
from support.intel_cpu.ocloc import build

pytestmark = [attention, pytest.mark.kernels]
half, brain = torch.float16, torch.bfloat16


def with_a_bias(width, dtype):
    return [*inputs(2, 2, 80, 80, width, dtype=dtype), leaf(noise(2, 80, 80, dtype=dtype))]


# For each set of tiles, the calls that need the most registers.
CASES = {
    "plain": (inputs(1, 2, 300, 300, 64, dtype=brain), dict(is_causal=True)),
    "wide": (with_a_bias(64, half), dict(dropout_p=0.1)),
    "narrow": (with_a_bias(32, brain), dict(dropout_p=0.1)),
}


@pytest.fixture
def forms(launched, monkeypatch):
    """Kernels are compiled for a GPU with matrix units and listed here, in place of running."""
    if launched is None:
        pytest.skip("needs --intel")
    from support.intel_cpu.driver import GPU

    from xpu_compile_enable.runtime.launching import Kernel, intel_options

    def compile_only(kernel, grid, *args, **options):
        fresh = Kernel(kernel.jit.fn).jit  # a kernel remembers the first GPU that it saw
        compiled.append(fresh.warmup(*args, grid=grid, **options, **intel_options()))

    compiled = []
    monkeypatch.setitem(GPU, "has_subgroup_matrix_multiply_accumulate", True)
    monkeypatch.setitem(GPU, "has_subgroup_2d_block_io", True)
    monkeypatch.setitem(GPU, "has_bfloat16_conversions", True)
    monkeypatch.setattr(Kernel, "__call__", compile_only)
    return compiled


@pytest.mark.parametrize(("arguments", "options"), CASES.values(), ids=CASES)
def test_they_use_the_units_and_spill_no_registers(gpu, forms, arguments, options):
    gpu._replace(route="triton").both_passes(partial(attend, **options), *arguments)
    assert {"attend", "sum_for_queries", "sum_for_keys"} <= {form.name for form in forms}
    assert all("dpas" in form.asm["ttgir"] for form in forms)
    logs = [build(form.asm["spv"], "pvc", form.metadata.build_flags) for form in forms]
    assert [(form.name, log) for form, log in zip(forms, logs) if "spill" in log] == []
