"""Layer norm and RMS norm, in the shapes in which Intel's kernels race."""

import pytest
import torch
import torch.nn.functional as F
from support.comparing import both_passes, determinism, leaf, noise, recording, serves

import xpu_compile_enable as xce

pytestmark = pytest.mark.skipif(torch.__version__ >= "2.15", reason="Intel has mended the race")


def rows(count, width):
    return leaf(noise(count, width, dtype=torch.float32))


@serves("native_layer_norm_backward")
@pytest.mark.parametrize("parameters", [0, 1, 2], ids=["bare", "weight", "weight and bias"])
def test_a_few_long_rows_vary_on_stock_and_repeat_with_ours(xpu, gpu, parameters):
    def norm(values, *affine):
        return F.layer_norm(values, [4096], *affine)

    arguments = [rows(3, 4096), *[leaf(noise(4096, seed=1, dtype=torch.float32))] * parameters]
    with determinism():
        stock = [both_passes(norm, arguments, lambda t: t.to(xpu), torch.float32) for _ in "12"]
    assert not torch.equal(stock[0][1], stock[1][1])
    first = gpu.assert_matches_stock(norm, *arguments)
    assert all(map(torch.equal, first, gpu.both_passes(norm, *arguments)))


@pytest.mark.parametrize("shape", [(3, 384), (1000, 1536)])
def test_ordinary_shapes_keep_intels_kernel(xpu, deterministic, shape):
    xce.enable()
    with recording() as served:
        F.layer_norm(rows(*shape).to(xpu), shape[1:]).square().sum().backward()
    assert not served
