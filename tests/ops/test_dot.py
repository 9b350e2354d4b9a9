import pytest
import torch
from support.comparing import assert_close, determinism, leaf, noise, recording, serves

import xpu_compile_enable as xce
from xpu_compile_enable.ops import dot


@pytest.fixture(autouse=True)
def _on_the_cpu(device):
    if device != "cpu":
        pytest.skip("the catalog's own tests cover the GPUs")


@serves("dot")
def test_a_long_vector_is_summed_in_pieces(plain, monkeypatch):
    monkeypatch.setattr(dot, "_PIECE", 100)
    plain.assert_matches_stock(
        lambda a, b: torch.dot(a[::2], b), leaf(noise(701)), leaf(noise(351))
    )


@serves("dot")
def test_half_precision_is_rounded_once(plain):
    """Each of these products is past float16's range, but their sum is not."""
    first, second = torch.tensor([[300, 300], [300, -299]], dtype=torch.float16)
    with plain.running():
        assert_close(first @ second, torch.tensor(300.0))


def test_complex_and_integer_vectors_stay_with_stock():
    xce.enable(devices="cpu")
    with determinism(), recording() as served:
        assert torch.vdot(torch.tensor([1j]), torch.tensor([1j])) == 1
        assert torch.dot(torch.tensor([2]), torch.tensor([3])) == 6
    assert not served


def test_empty_vectors_give_zero_and_bad_ones_the_stock_error():
    xce.enable(devices="cpu")
    with determinism():
        assert torch.dot(torch.ones(0), torch.ones(0)) == 0
        with pytest.raises(RuntimeError, match="inconsistent tensor size"):
            torch.dot(torch.ones(2), torch.ones(1))
