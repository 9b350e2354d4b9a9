"""The kernel that XPU chooses for attention, without the plugin."""

import pytest
import torch
from support.attention import attend, inputs
from support.comparing import determinism
from torch.nn.attention import SDPBackend, sdpa_kernel


@pytest.mark.parametrize("needs_grad", [False, True])
def test_it_varies_under_determinism_only_with_no_gradient(xpu, needs_grad):
    arguments = [tensor.to(xpu) for tensor in inputs()]
    with determinism(), torch.set_grad_enabled(needs_grad):
        torch.manual_seed(0)
        first = attend(*arguments)
        torch.manual_seed(0)
        second = attend(*arguments)
    varies = not needs_grad and "2.7" <= torch.__version__ < "2.15"
    assert torch.equal(first, second) != varies
    torch.testing.assert_close(first.cpu(), attend(*inputs()))


@pytest.mark.skipif(torch.__version__ < "2.7", reason="XPU has only math")
def test_asking_only_for_flash_raises_under_determinism(xpu):
    arguments = [tensor.to(xpu) for tensor in inputs()]
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        torch.testing.assert_close(attend(*arguments).cpu(), attend(*inputs()))
        with determinism(), pytest.raises(RuntimeError, match="No available kernel"):
            attend(*arguments)
