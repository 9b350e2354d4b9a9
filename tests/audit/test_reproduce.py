"""The scripts of `--reproduce` show the fault again, need only torch, and run no name as code."""

import runpy
import subprocess
import sys
from pathlib import Path

import planted_faults
import pytest
import torch
import torch.nn.functional as F
from planted_faults import FAULTS, in_kernel, spoiled
from support.user_environment import user_environment
from torch.fx.experimental.proxy_tensor import make_fx

from xpu_compile_enable.audit import parts, reproduce

aten = torch.ops.aten
ONLY_TORCH = """
import runpy, sys
sys.modules.update(xpu_compile_enable=None, torchvision=None)
sys.argv[:] = sys.argv[1:]
sys.path.insert(0, ".")
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture
def script_of(audit, tmp_path):
    def script_of(function, *args):
        (finding,) = audit(function, *args, reproduce_in=tmp_path).findings
        return Path(finding.reproduce, "reproduce.py")

    return script_of


@pytest.fixture
def status_of(monkeypatch):
    """A script's exit status in this process, where faults can be planted."""

    def status_of(script):
        monkeypatch.setattr(sys, "argv", [str(script)])
        monkeypatch.syspath_prepend(script.parent)
        with pytest.raises(SystemExit) as ending:
            runpy.run_path(str(script))
        return ending.value.code

    return status_of


def run_with_only_torch(script):
    """On the CPU, which has no planted fault."""
    result = subprocess.run(
        [sys.executable, "-c", ONLY_TORCH, script.name, "cpu"],
        env=user_environment(TORCH_DEVICE_BACKEND_AUTOLOAD="0"),
        cwd=script.parent,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("name", FAULTS)
def test_a_script_fails_with_the_fault_and_passes_without(script_of, status_of, gpu, name):
    with planted_faults.on_device(FAULTS[name], gpu):
        script = script_of(planted_faults.layers, torch.randn(128, 128).to(gpu))
        assert status_of(script) == 1
    assert status_of(script) == 0


def test_a_script_keeps_strides_and_an_input_that_was_overwritten(script_of, status_of, gpu):
    def wrong_if_strided(values):
        return values.copy_(values.cpu().cos() if values.is_contiguous() else values.cpu().sin())

    with in_kernel(aten.cos_.default, wrong_if_strided, gpu):
        script = script_of(torch.randn(6, 9).to(gpu)[1:, ::2].cos_)
        assert status_of(script) == 1
    assert status_of(script) == 0


def test_a_script_for_a_call_that_was_judged_in_part(script_of, status_of, monkeypatch, gpu):
    monkeypatch.setattr(parts, "MOST_ELEMENTS", 1000)
    images, weight = torch.randn(16, 3, 8, 8).to(gpu), torch.randn(4, 3, 3, 3).to(gpu)
    with spoiled(aten.convolution.default, gpu, lambda result: result[-1].add_(1)):
        script = script_of(F.conv2d, images, weight)
        assert status_of(script) == 1
    assert status_of(script) == 0


def test_a_script_needs_only_torch_and_keeps_the_users_names_as_text(script_of, gpu):
    name = 'it\'s """ {a}\\\nprint(6 * 7)\né'
    wave = type(name, (torch.nn.Module,), {"forward": lambda self, values: values.cos()})()
    with planted_faults.on_device(FAULTS["a wrong last row"], gpu):
        printed = run_with_only_torch(script_of(wave, torch.randn(4, 4).to(gpu)))
    assert name in printed
    assert "42" not in printed.splitlines()
    assert "0 of the 4 recorded elements are wrong" in printed


@pytest.mark.slow
def test_a_script_for_a_compiled_graph(script_of, status_of, request, device):
    request.addfinalizer(torch.compiler.reset)
    request.addfinalizer(lambda: sys.modules.pop("graph", None))
    shifted = torch.compile(lambda values: values.cos() + torch.tensor([1.0, 2, 3, 4]).to(values))
    with (
        planted_faults.without_graph_caches(),
        planted_faults.in_inductor(FAULTS["a wrong last row"]),
    ):
        script = script_of(shifted, torch.randn(4, 4).to(device))
        assert status_of(script) == 1
    assert "0 of the 4 recorded elements are wrong" in run_with_only_torch(script)


@pytest.mark.slow
def test_a_graph_that_names_its_gpu_runs_on_the_device_that_is_asked_for(audit, tmp_path, gpu):
    values = torch.randn(4).to(gpu)
    graph = make_fx(lambda values: [values + torch.ones(4, device=values.device)])(values)
    assert gpu in graph.code
    with planted_faults.on_device(FAULTS["a race in the last bit"], gpu):
        (finding,) = audit(torch.expm1, values.abs() + 1).findings
    reproduce.write_graph(tmp_path / "finding", finding, graph, [values], None, {})
    assert "0 of 20 repeats differ" in run_with_only_torch(tmp_path / "finding" / "reproduce.py")
