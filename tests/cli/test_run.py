import json
import shutil
import signal
import subprocess
import sysconfig

import pytest

SHOW = "import json, sys; print(json.dumps([__name__, sys.argv[1:], 'torch' in sys.modules]))"


@pytest.mark.parametrize("target", [["show.py"], ["-m", "show"]])
def test_arguments_reach_the_script_untouched(command, tmp_path, target):
    (tmp_path / "show.py").write_text(SHOW)
    arguments = ["--", "--json", "-h", "-m", "two words", ""]
    assert json.loads(command("run", *target, *arguments).stdout) == ["__main__", arguments, False]


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("raise SystemExit(7)", 7),
        ("1 / 0", 1),
        ("import signal; signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM),
    ],
)
def test_the_exit_status_is_the_scripts(command, tmp_path, code, status):
    (tmp_path / "script.py").write_text(code)
    assert command("run", "script.py").returncode == status


def test_it_reaches_spawned_workers_and_child_processes(command, tmp_path):
    (tmp_path / "script.py").write_text("""
import multiprocessing, subprocess, sys

def report():
    import torch, xpu_compile_enable as xce
    states = {patch.name: patch.state for patch in xce.status()}
    print(states["grid_sample"], states["nll_loss"], flush=True)

if __name__ == "__main__":
    report()
    worker = multiprocessing.get_context("spawn").Process(target=report)
    worker.start()
    worker.join()
    subprocess.run([sys.executable, "-c", "import script; script.report()"])
""")
    result = command(
        "run",
        "script.py",
        TORCH_DEVICE_BACKEND_AUTOLOAD="0",  # as on torch 2.4
        XPU_COMPILE_ENABLE="0",
        XPU_COMPILE_ENABLE_SKIP="nll_loss",
    )
    assert result.stdout.splitlines() == ["active disabled"] * 3, result.stderr


def test_the_users_own_sitecustomize_still_runs(command, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("owner = 'user'")
    (tmp_path / "script.py").write_text("import sys; print(sys.modules['sitecustomize'].owner)")
    nested = ["run", "-m", "xpu_compile_enable", "run", "script.py"]
    result = command(*nested, PYTHONPATH=str(tmp_path / "site"))
    assert (result.stdout, result.stderr) == ("user\n", "")


def test_a_child_python_without_the_plugin_starts_quietly(command, tmp_path):
    (tmp_path / "script.py").write_text("""
import subprocess, venv
venv.create("bare", symlinks=True)
subprocess.run(["bare/bin/python", "-c", "print('started')"])
""")
    result = command("run", "script.py")
    assert (result.stdout, result.stderr) == ("started\n", "")


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ([], {}, "usage: xpu-compile-enable run"),
        (["-m"], {}, "usage: xpu-compile-enable run"),
        (["--json", "script.py"], {}, "usage: xpu-compile-enable run"),
        (["missing.py"], {}, "missing.py"),
        (["script.py"], {"XPU_COMPILE_ENABLE_ROUTE": "fast"}, "choose from auto"),
    ],
)
def test_bad_input_runs_nothing(command, tmp_path, arguments, variables, message):
    (tmp_path / "script.py").write_text("print('ran')")
    result = command("run", *arguments, **variables)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr and "Traceback" not in result.stderr


def test_the_installed_command_has_help():
    program = shutil.which("xpu-compile-enable", path=sysconfig.get_path("scripts"))
    assert "SCRIPT | -m MODULE" in subprocess.check_output([program, "run", "--help"], text=True)
