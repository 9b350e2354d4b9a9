import pytest
import torch


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


@pytest.fixture
def real_gpu(request, device):
    if device == "cpu" or request.config.getoption("--intel"):
        pytest.skip("needs a GPU")
    return device
