import json
import re

import pytest
import torch
from support.docs import commands

import xpu_compile_enable as xce
from xpu_compile_enable._engine import ledger
from xpu_compile_enable.cli import main
from xpu_compile_enable.cli.status import import_patched_modules
from xpu_compile_enable.cli.verify import checks
from xpu_compile_enable.runtime.errors import building


def test_it_passes_on_the_simulated_xpu_where_stock_torch_does_not(xpu, command):
    result = command(*commands("getting-started.md")[0], "--json")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    rows = {row["name"]: row for row in report["checks"]}
    assert report["ok"] and report["device"] == "the simulated XPU"
    assert "PASSED on the simulated XPU" in result.stderr
    assert len(result.stderr.splitlines()) <= 24 and "Box operators" in result.stderr
    assert ("starts without the plugin" in result.stderr) == (torch.__version__ < "2.5")

    not_ok = {name for name, row in rows.items() if row["plugin"]["verdict"] != "ok"}
    assert not_ok <= {"detectron2 EventStorage"}
    align = rows["roi_align"]
    assert (align["route"], "which is expected" in align["route_reason"]) == ("torch", True)
    verdicts = {
        route: [f["verdict"] for f in by_dtype.values()]
        for route, by_dtype in align["routes"].items()
    }
    assert verdicts == {"triton": ["skipped"] * 3, "torch": ["ok"] * 3}
    stock = {name: row["stock"]["verdict"] for name, row in rows.items()}
    assert stock["grid_sample 3-D"] == stock["autocast ps_roi_pool"] == "raises"
    assert stock["roi_pool"] == ("varies" if torch.__version__ >= "2.7" else "raises")
    has_onednn = "2.7" <= torch.__version__ < "2.15"
    assert stock["attention, no gradient"] == ("varies" if has_onednn else "ok")
    assert stock["sparse embeddings"] == ("ok" if torch.__version__ >= "2.6" else "raises")
    assert stock["Mask R-CNN, trained twice"] == ("raises" if torch.__version__ >= "2.6" else "ok")


def test_every_patch_that_a_user_can_feel_has_a_row():
    only_for_the_torchvision_route = {"is_compile_supported", "hash_storage", "roi_align_gate"}
    need_triton = {"compiled_scans", "compiled_tuning", "compiled_flex_attention"}
    need_triton |= {"compiled_threads", "outer_product"}
    names = {patch.name for patch in xce.status()} - only_for_the_torchvision_route - need_triton
    assert {check.patch for check in checks.CHECKS} | {"portable"} == names


@pytest.mark.parametrize(
    ("compute", "verdict"),
    [
        (lambda device: [torch.ones(3)], "ok"),
        (lambda device: [torch.ones(3) + 1e-3], "wrong"),
        (lambda device: [torch.ones(1)], "wrong"),
        (lambda device: [torch.ones(3).half()], "wrong"),
        (lambda device: [torch.ones(3) * torch.nan], "wrong"),
        (lambda device: [torch.ones(3) + torch.rand(3) * 1e-5], "varies"),
        (lambda device: [torch.ones(3) @ torch.ones(2)], "raises"),
    ],
)
def test_each_kind_of_fault_fails_the_command(monkeypatch, capsys, compute, verdict):
    check = checks.Check("toy", "roi_align", compute, lambda: [torch.ones(3)])
    monkeypatch.setattr(checks, "CHECKS", [check])
    assert main(["verify", "--device", "cpu"]) == (verdict != "ok")
    output = capsys.readouterr().out
    assert (f"toy {verdict} {verdict}" in " ".join(output.split())) == (verdict != "ok")
    assert f"{'PASSED' if verdict == 'ok' else 'FAILED'} on the CPU" in output


def test_a_failed_patch_fails_the_command(monkeypatch, capsys):
    *sound, last = ledger.PATCHES
    broken = last._replace(module="torch", before=None, probe=lambda *_: 1 / 0)
    monkeypatch.setattr(ledger, "PATCHES", [*sound, broken])
    monkeypatch.setattr(checks, "CHECKS", [])
    assert main(["verify", "--device", "cpu"]) == 1
    assert f"{last.name} is failed: ZeroDivisionError" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("owner", "name", "patch"),
    [
        ("torch._C", "_ExcludeDispatchKeyGuard", "adaptive_pool"),
        ("torch._inductor.lowering", "fallbacks", "compiled_operators"),  # a compilation finds this
    ],
)
def test_a_lost_patch_fails_the_command(monkeypatch, capsys, owner, name, patch):
    import_patched_modules()
    monkeypatch.delattr(f"{owner}.{name}")
    sound = checks.Check("sound", "nll_loss", lambda device: [torch.ones(1)])
    compiled = [check for check in checks.CHECKS if check.patch == patch == "compiled_operators"]
    monkeypatch.setattr(checks, "CHECKS", [*compiled, sound])
    assert main(["verify", "--device", "cpu"]) == 1
    output = capsys.readouterr().out
    assert f"{patch} is unsupported: this torch has no {owner}.{name}" in output


def test_a_skipped_row_says_why(monkeypatch, capsys):
    absent = checks.Check("absent", "roi_align", pytest.fail, needs="no_such_package")
    left_out = checks.Check("left out", "nll_loss", pytest.fail)
    monkeypatch.setattr(checks, "CHECKS", [absent, left_out])
    monkeypatch.setenv("XPU_COMPILE_ENABLE_SKIP", "nll_loss")
    assert main(["verify", "--verbose", "--device", "CPU"]) == 0
    output = capsys.readouterr().out
    assert "No module named 'no_such_package'" in output and "skipped by name" in output


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("gpu", "choose from xpu, cuda, cpu"),
        ("cuda:99", "finds no device cuda:99"),
        ("cpu,xpu", "cpu,xpu"),
    ],
)
def test_a_bad_device(capsys, device, message):
    assert main(["verify", "--device", device]) == 2
    assert message in capsys.readouterr().err


@pytest.fixture
def pool3d_with(xpu, monkeypatch, capsys):
    """Runs the row max_pool3d with this in the place of its kernel, as if on a real GPU."""
    from xpu_compile_enable.cli.verify import report, timings
    from xpu_compile_enable.primitives import maxima

    monkeypatch.setattr(checks, "CHECKS", [c for c in checks.CHECKS if c.name == "max_pool3d"])
    monkeypatch.setattr(report, "SIMULATED", None)
    monkeypatch.setattr(timings, "_NAMES", ["max_pool3d"])
    pool3d = next(family for family in timings.FAMILIES if family.name == "pool3d").module
    monkeypatch.setattr(pool3d, "BENCHMARKS", pool3d.SAMPLES)

    def run(kernel):
        monkeypatch.setitem(
            vars(maxima.BACKWARD), "triton", lambda *args: kernel(maxima.plain.backward(*args))
        )
        return main(["verify", "--verbose"]), " ".join(capsys.readouterr().out.split())

    return run


def test_a_sound_kernel_passes_and_is_timed(pool3d_with):
    status, output = pool3d_with(lambda right: right)
    assert status == 0 and "Warning" not in output
    assert re.search(r"ok torch ok ok .* max_pool3d: [\d.]+ ms, [\d.]+ ms", output)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_kernel_with_wrong_values_fails_although_auto_avoids_it(pool3d_with, dtype):
    status, output = pool3d_with(lambda right: right * (0 if right.dtype == dtype else 1))
    assert status == 1
    assert f'ok torch wrong ok route "triton" in {str(dtype)[6:]}: result 1 differs' in output


def test_a_kernel_that_cannot_build_passes_with_advice(pool3d_with):
    def without_a_compiler(_):
        with building():
            raise RuntimeError("Failed to find C++ compiler")

    status, output = pool3d_with(without_a_compiler)
    assert status == 0
    assert all(words in output for words in ("unbuilt ok", "Failed to find C++", "apt install g++"))


def test_attention_is_timed_in_two_types(xpu, monkeypatch):
    from xpu_compile_enable.cli.verify import timings
    from xpu_compile_enable.ops import attention

    monkeypatch.setattr(timings, "_NAMES", [name for name in timings._NAMES if name == "attention"])
    monkeypatch.setattr(attention, "BENCHMARKS", attention.SAMPLES)
    times = list(timings.measure(xpu))
    assert [time["name"] for time in times] == ["attention", "attention, bfloat16"]
    assert all(time["stock_ms"] > 0 and time["plugin_ms"] > 0 for time in times)
