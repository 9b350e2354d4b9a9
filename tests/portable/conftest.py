import pytest
import torch

import xpu_compile_enable as xce


@pytest.fixture
def portable():
    if torch.__version__ < "2.9":
        pytest.skip("the portable mode needs torch 2.9")
    xce.enable(portable=True)


@pytest.fixture
def gpu(device):
    """The real GPU, or else the simulated XPU."""
    return device.replace("cpu", "xpu")
