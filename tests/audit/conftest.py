import inspect
import sys
from pathlib import Path

import pytest
import torch

from xpu_compile_enable.audit.auditor import Auditor
from xpu_compile_enable.recording import dispatch

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))  # for planted_faults


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def gpu(device):
    """The real GPU that --device names, or else the simulated one."""
    return device.replace("cpu", "xpu")


@pytest.fixture
def audit():
    """The summary of one call in this process."""

    def audit(function, *args, reproduce_in=None):
        auditor = Auditor(reproduce_in)
        with dispatch.recording(auditor):
            function(*args)
        return auditor.summary()

    return audit


@pytest.fixture
def place_of():
    """The file of a function, and the number of its line that ends in the given comment."""

    def place_of(function, comment="here"):
        lines, first = inspect.getsourcelines(function)
        (number,) = (n for n, line in enumerate(lines, first) if line.endswith(f"# {comment}\n"))
        return inspect.getfile(function), number

    return place_of
