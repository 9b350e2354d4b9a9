import importlib.metadata
import json
import random
import shutil
import signal
import subprocess
import sysconfig

import numpy as np
import pytest
import torch

SHOW = "import json, sys; print(json.dumps([__name__, sys.argv[1:], 'torch' in sys.modules]))"


@pytest.mark.parametrize("target", [["show.py"], ["-m", "show"]])
def test_arguments_reach_the_script_untouched(command, tmp_path, target):
    (tmp_path / "show.py").write_text(SHOW)
    arguments = ["--", "--json", "-h", "-m", "--seed", "x", "--simulate", "two words", ""]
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
        (["--seed", "0"], {}, "usage: xpu-compile-enable run"),
        (["--seed", "-1", "script.py"], {}, "from 0 to 4294967295"),
        (["--seed", "4294967296", "script.py"], {}, "from 0 to 4294967295"),
        (["--seed", "script.py"], {}, "'script.py' is not a whole number"),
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


def test_the_version_is_the_packages(command):
    version = importlib.metadata.version("xpu-compile-enable")
    assert command("--version").stdout == f"xpu-compile-enable {version}\n"


def test_seed_and_simulate_set_up_a_script_that_sets_nothing(command, tmp_path):
    (tmp_path / "script.py").write_text("""
import json, os, random
from xpu_compile_enable.testing import simulate_xpu

drawn = [random.random()]
simulate_xpu()  # which is harmless beside --simulate
import numpy, torch

print(json.dumps([
    *drawn, numpy.random.rand(), torch.rand(()).item(), torch.xpu.initial_seed(),
    os.environ["PYTHONHASHSEED"], os.environ["CUBLAS_WORKSPACE_CONFIG"],
    torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark,
    torch.utils.deterministic.fill_uninitialized_memory,
]))
""")
    result = command("run", "--seed", "5", "--simulate", "script.py", RANK="2")
    from_torch = torch.rand((), generator=torch.Generator().manual_seed(7)).item()
    drawn = [random.Random(7).random(), np.random.RandomState(7).rand(), from_torch]
    assert json.loads(result.stdout) == [*drawn, 7, "5", ":4096:8", True, False, False]


def test_what_the_script_seeds_itself_wins(command, tmp_path):
    (tmp_path / "script.py").write_text("""
import random, numpy
random.seed(1), numpy.random.seed(1)
import torch
print(random.random(), numpy.random.rand(), torch.ones(1, device="xpu").device)
""")
    result = command("run", "--simulate", "--seed=0", "--", "script.py")
    assert result.stdout == f"{random.Random(1).random()} {np.random.RandomState(1).rand()} xpu:0\n"


def test_seed_reaches_the_order_of_sets_and_forked_children(command, tmp_path):
    (tmp_path / "script.py").write_text("""
import os, random
for _ in range(2):
    if not os.fork():
        print(random.random(), hash("text"), flush=True)
        os._exit(0)
    os.wait()
""")
    first, again, other = (command("run", "--seed", seed, "script.py").stdout for seed in "001")
    assert first == again
    assert len(set((first + other).split())) == 4 + 2


def test_seed_gives_each_worker_a_stream_of_its_own(command, tmp_path):
    (tmp_path / "script.py").write_text("""
import multiprocessing, random

def draw():
    import numpy
    print(random.random(), numpy.random.rand(), flush=True)

if __name__ == "__main__":
    for method in ("fork", "spawn", "forkserver") * 2:
        worker = multiprocessing.get_context(method).Process(target=draw)
        worker.start()
        worker.join()
    draw()
""")
    first, again = (command("run", "--seed", "0", "script.py").stdout for _ in range(2))
    assert first == again
    assert len(set(first.split())) == 2 * 7
