import pytest
import torch


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()
