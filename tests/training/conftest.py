"""Each test runs a script from scripts/ in processes of its own, as a user would.

The scripts ask for the simulated XPU, and leave the patches to auto-activation.
"""

import json
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent


@pytest.fixture
def launch(run_python, xpu):
    """Run Python with the benchmarks' models on its path, and the plugin on or off."""
    if torch.__version__ < (2, 6):
        pytest.skip("before torch 2.6, XPU's roi_align runs on the CPU and raises nothing")

    def launch(code, *args, plugin=True, check=True, **env):
        env.update(
            PYTHONPATH=str(HERE.parents[1] / "benchmarks"),
            XPU_COMPILE_ENABLE=str(int(plugin)),
            HF_HUB_OFFLINE="1",
        )
        return run_python(code, env=env, args=args, check=check)

    return launch


@pytest.fixture
def report_of(launch):
    """The JSON that a script prints last."""

    def report_of(script, *args, **options):
        result = launch((HERE / "scripts" / script).read_text(), *args, **options)
        return json.loads(result.stdout.splitlines()[-1])

    return report_of


@pytest.fixture
def repeatable_report_of(launch, report_of):
    """The same, once it is shown that stock torch stops the script, and that two runs agree."""

    def repeatable_report_of(script):
        stock = launch((HERE / "scripts" / script).read_text(), plugin=False, check=False)
        assert "roi_align_backward_kernel_xpu does not have a deterministic" in stock.stderr
        report = report_of(script)
        assert report_of(script) == report
        return report

    return repeatable_report_of
