"""Shared set-up. The plugin starts off in this process, and each test enables what it needs."""

import os
import subprocess
import sys
import textwrap

import hypothesis
import pytest

os.environ["XPU_COMPILE_ENABLE"] = "0"

import torch  # noqa: E402

import xpu_compile_enable as xce  # noqa: E402
from xpu_compile_enable.runtime import plans  # noqa: E402

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25,
    suppress_health_check=list(hypothesis.HealthCheck),
)  # fmt: skip
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--intel",
        action="store_true",
        help="run tests/ops on the simulated XPU, with the kernels that Intel's Triton makes",
    )
    parser.addoption(
        "--device",
        default="cpu",
        choices=["cpu", "cuda", "xpu"],
        help="a real GPU for tests/ops; the tests that need the simulated XPU are then skipped",
    )


def pytest_configure(config):
    if config.getoption("--intel"):
        from support import intel_cpu

        config.option.device = "xpu"
        intel_cpu.install()
    elif config.getoption("--device") == "cpu":
        from xpu_compile_enable.testing import simulate_xpu

        os.environ["TRITON_INTERPRET"] = "1"
        simulate_xpu()  # it must precede the process's first backward()


@pytest.fixture(autouse=True)
def _leave_no_trace():
    yield
    xce.disable()
    plans.written.clear()  # tests change the limits by which work is split
    plans.calls.clear()
    if torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture
def xpu(request):
    """The simulated XPU."""
    if request.config.getoption("--device") != "cpu" and not request.config.getoption("--intel"):
        pytest.skip("the simulated XPU cannot load beside a real GPU")
    return torch.device("xpu")


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)


@pytest.fixture
def run_python(tmp_path):
    """Run a script in a fresh process with a user's environment: auto-activation is on."""

    def run(code, env=None, args=(), check=True):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(code))
        ours = ("XPU_COMPILE_ENABLE", "TRITON_INTERPRET")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        result = subprocess.run(
            [sys.executable, str(script), *args],
            env={**inherited, **(env or {})},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0 or not check, result.stdout + result.stderr
        return result

    return run
