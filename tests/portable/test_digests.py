"""`verify`'s digests: they are current, every device reaches them, and a mismatch is explained."""

import json
import os

import pytest
import torch

import xpu_compile_enable as xce
from xpu_compile_enable.cli.verify import portable as digests
from xpu_compile_enable.portable.numerics import error_function

pytestmark = pytest.mark.usefixtures("portable")
CPU = torch.device("cpu")


@pytest.mark.parametrize("name", digests.TRAININGS)
def test_the_cpu_and_a_gpu_reach_them_and_stock_does_not(name, gpu):
    """If a change of the bits is meant, write the digests anew, and say so in the changelog."""
    assert digests.judge(name, CPU).detail == digests.judge(name, torch.device(gpu)).detail == ""
    xce.disable()
    assert digests.judge(name, CPU).verdict != "ok"


@pytest.mark.skipif(torch.__version__ < "2.16", reason="the newest torch's calls are the ones kept")
def test_the_trails_are_current():
    assert digests.made_here() == json.loads(digests.FILE.read_text())


def test_a_mismatch_names_the_first_operator_that_differs(monkeypatch):
    monkeypatch.setattr(error_function, "_FAR", (-0.8496, *error_function._FAR[1:]))
    judgement = digests.judge("portable transformer", CPU)
    assert judgement.verdict == "wrong"
    assert judgement.detail.endswith("aten::gelu is the first operator to differ")


def test_they_are_reached_without_vector_instructions_and_with_more_threads(run_python):
    code = """
        import torch
        from xpu_compile_enable.cli.verify import portable

        assert torch.backends.cpu.get_cpu_capability() == "DEFAULT" and torch.get_num_threads() > 1
        print(*[portable.judge(name, torch.device("cpu")).verdict for name in portable.TRAININGS])
    """
    variables = {
        "XPU_COMPILE_ENABLE_PORTABLE": "1",
        "ATEN_CPU_CAPABILITY": "default",
        "MKL_ENABLE_INSTRUCTIONS": "SSE4_2",
        "OMP_NUM_THREADS": str(min(os.cpu_count(), 3)),
    }
    assert run_python(code, env=variables).stdout.split() == ["ok"] * len(digests.TRAININGS)
