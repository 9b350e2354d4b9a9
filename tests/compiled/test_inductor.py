"""The catalog's samples through the real Inductor. With --device, on a GPU."""

import re
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support.comparing import determinism, recording
from support.compiling import (
    TRACEABLE,
    assert_match_stock,
    forward_and_backward,
    kept_whole,
    placed,
    together,
)
from torch._inductor.utils import run_and_get_code

import xpu_compile_enable as xce
from xpu_compile_enable.ops.samples import Sample, of_shape

pytestmark = pytest.mark.slow

NEAREST = Sample("nearest", partial(F.interpolate, size=(18, 25)), of_shape(2, 5, 9, 11))
# Every kernel's metadata has the entry "atomic_add_found", which must be False.
UNWANTED = re.compile(r"index_put|atomic_add(?!_found': False)")
SHARES = 8  # for a GPU's tests to spread over processes


def assert_right_and_repeatable(pairs, device, channels_last):
    samples = [NEAREST, *(sample for _, sample in pairs)]
    due = {name for pair in pairs for name in kept_whole(*pair, device)}
    xce.enable(devices=device)
    compiled = torch.compile(together(samples), fullgraph=True)

    def run():
        return forward_and_backward(compiled, placed(samples, device, channels_last=channels_last))

    with determinism(), recording() as served:
        results, sources = run_and_get_code(run)
        torch.testing.assert_close(run(), results, rtol=0, atol=0, equal_nan=True)
    assert due <= served
    code = [line for source in sources for line in source.splitlines() if "#" not in line]
    assert [line for line in code if "_xpu_compile_enable.upsample_nearest2d_backward" in line]
    assert not [line for line in code if UNWANTED.search(line)]
    assert_match_stock(samples, results)


def test_the_operators_that_inductor_would_replace():
    """C++ compiles too slowly for the whole catalog."""
    names = (
        "interpolate bilinear", "pad replicate 1-D", "max_unpool2d", "median", "topk", "put_",
        "index_add", "index_reduce", "scatter_reduce", "gather of neighbours",
    )  # fmt: skip
    pairs = [pair for pair in TRACEABLE if pair[1].name in names]
    assert len(pairs) == len(names)
    assert_right_and_repeatable(pairs, "cpu", channels_last=True)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("share", range(SHARES))
def test_the_whole_catalog(real_gpu, share, channels_last):
    pairs = [pair for pair in TRACEABLE if pair[1].without != real_gpu]
    assert_right_and_repeatable(pairs[share::SHARES], real_gpu, channels_last)
