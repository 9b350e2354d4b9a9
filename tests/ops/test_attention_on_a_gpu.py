"""What only a real GPU can show of attention. Run with `--device cuda`, or `xpu`."""

from functools import partial

import pytest
import torch
from support.attention import attend, attention, by_math, inputs, relative_error
from support.comparing import both_passes, leaf, noise

import xpu_compile_enable as xce

pytestmark = attention


@pytest.fixture(autouse=True)
def _needs_a_gpu(request, device):
    if device == "cpu" or request.config.getoption("--intel"):
        pytest.skip("needs --device cuda or xpu")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("sizes", "causal", "has_bias"),
    [((2, 3, 600, 600, 64), False, False), ((1, 2, 700, 700, 128), True, False),
     ((4, 3, 197, 197, 64), False, True), ((1, 1, 4096, 100, 32), False, False)],
)  # fmt: skip
def test_the_error_is_at_most_twice_the_stock_fused_kernels(ours, dtype, sizes, causal, has_bias):
    arguments = inputs(*sizes, dtype=dtype) + [leaf(noise(1, *sizes[1:4], dtype=dtype))] * has_bias
    function = partial(attend, is_causal=causal)
    xce.disable()
    stock = both_passes(function, arguments, lambda tensor: tensor.to(ours.device), dtype)
    results = ours.both_passes(function, *arguments)
    assert all(map(torch.equal, results, ours.both_passes(function, *arguments)))
    for actual, theirs, right in zip(results, stock, by_math(function, *arguments)):
        assert relative_error(actual, right) <= 2 * relative_error(theirs, right)


def test_a_captured_graph_draws_a_new_dropout_at_each_replay(gpu):
    if gpu.device != "cuda":
        pytest.skip("needs --device cuda")
    arguments, graph = [t.detach().cuda() for t in inputs()], torch.cuda.CUDAGraph()
    with gpu.running():
        attend(*arguments, dropout_p=0.5)
        with torch.cuda.graph(graph):
            output = attend(*arguments, dropout_p=0.5)

    def two_replays():
        torch.manual_seed(0)
        return [(graph.replay(), output.clone())[1] for _ in range(2)]

    first, second = two_replays()
    assert not torch.equal(first, second)
    assert all(map(torch.equal, (first, second), two_replays()))


def test_a_mask_of_more_than_two_billion_elements(gpu):
    """One head's part of it is then past the kernels' int32, and the route torch serves."""
    if getattr(torch, gpu.device).get_device_properties().total_memory < 16 * 2**30:
        pytest.skip("needs 16 GiB")
    tokens = 47_000
    query, key, value = (t.detach().to(gpu.device) for t in inputs(1, 1, tokens, tokens))
    itself = torch.eye(tokens, dtype=torch.bool, device=gpu.device)
    with gpu.running():
        torch.testing.assert_close(attend(query, key, value, itself), value)
