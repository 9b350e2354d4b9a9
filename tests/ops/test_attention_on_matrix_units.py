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


@pytest.mark.parametrize(("arguments", "options"), CASES.values(), ids=CASES)
def test_they_use_the_units_and_spill_no_registers(gpu, forms_for_matrix_units, arguments, options):
    forms = forms_for_matrix_units
    gpu._replace(route="triton").both_passes(partial(attend, **options), *arguments)
    assert {"attend", "sum_for_queries", "sum_for_keys"} <= {form.name for form in forms}
    assert all("dpas" in form.asm["ttgir"] for form in forms)
    logs = [build(form.asm["spv"], "pvc", form.metadata.build_flags) for form in forms]
    assert [(form.name, log) for form, log in zip(forms, logs) if "spill" in log] == []
