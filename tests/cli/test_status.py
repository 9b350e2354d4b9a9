import json

import pytest
import torch
import torchvision
from support.package_copies import copy_package

import xpu_compile_enable as xce
from xpu_compile_enable.cli import installation, main


def test_the_text_has_versions_devices_states_and_reasons(xpu, capsys):
    xce.enable(skip="nll_loss")
    assert main(["status"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert f"torch {torch.__version__}" in lines
    assert "xpu:0 Simulated XPU" in lines
    assert "nll_loss disabled skipped by name" in lines


def test_the_json_shows_what_a_script_would_find(command):
    report = json.loads(command("status", "--json").stdout)
    patches = {patch["name"]: patch for patch in report["patches"]}
    assert (report["versions"]["torchvision"], report["problem"]) == (torchvision.__version__, None)
    if torch.__version__ >= "2.5":
        assert patches["roi_align"]["state"] == "active"
    else:
        assert "xpu-compile-enable run" in patches["roi_align"]["reason"]


def test_a_displaced_patch_is_a_failure(monkeypatch, capsys):
    xce.enable()
    with monkeypatch.context() as context:
        context.setattr(torch._decomp.decompositions, "_upsample_linear_vec", print)
        assert main(["status"]) == 1
    assert "displaced" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["status", "verify"])
def test_without_torch(command, tmp_path, name):
    copy_package(xce, tmp_path)
    result = command(name, "--json", python_options=["-S"])  # no site-packages
    report = json.loads(result.stdout)
    assert result.returncode != 0 and report["versions"]["torch"] is None
    assert "pip install torch torchvision" in report["problem"]


def test_without_torchvision(run_python):
    code = """
        import sys
        sys.modules["torchvision"] = None  # Python's way to make an import fail
        from xpu_compile_enable.cli import main
        sys.exit(main(["status"]))
    """
    result = run_python(code, check=False)
    assert result.returncode == 1 and "torchvision is not installed" in result.stdout


def test_a_torchvision_whose_operators_do_not_load_names_the_pair(command, tmp_path):
    for library in copy_package(torchvision, tmp_path).glob("_C*.so"):
        library.unlink()  # to torchvision, the same as a library built for another torch
    result = command("status")
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert f"does not work with torch {torch.__version__}" in result.stdout
    assert installation.pair_command(torch.__version__) in result.stdout


@pytest.mark.parametrize(
    ("version", "ending"),
    [
        ("2.4.1+cu121", '"torch==2.4.1" "torchvision==0.19.*"'),
        ("2.13.0", '"torch==2.13.0" "torchvision==0.28.*"'),
        ("2.16.0", '"torch==2.16.0" "torchvision>=0.29.1"'),
        ("2.6.0+xpu", '"torchvision==0.21.*" --index-url https://download.pytorch.org/whl/xpu'),
    ],
)
def test_the_pair_for_each_torch(version, ending):
    assert installation.pair_command(version).endswith(ending)
