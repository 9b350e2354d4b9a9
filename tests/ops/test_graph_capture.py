"""Captured graphs and side streams, on CUDA. Run with `pytest tests/ops --device cuda`."""

import pytest
import torch
import torch.nn.functional as F
from support.catalog import due, every_sample, has_trait
from support.comparing import serves

from xpu_compile_enable.ops.family import Trait
from xpu_compile_enable.runtime import choices


@pytest.fixture(autouse=True)
def _needs_cuda(device):
    if device != "cuda":
        pytest.skip("needs --device cuda")


def both_passes(function, inputs):
    output = function(*inputs)
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    return output.detach(), *(
        torch.autograd.grad(output, leaves, output.detach()) if leaves else ()
    )


def captured(function, inputs):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = both_passes(function, inputs)
    return graph, results


@every_sample
def test_a_replay_gives_the_eager_bits_even_if_the_first_call_is_captured(
    gpu, family, sample, monkeypatch
):
    if has_trait(family, sample, Trait.READS_ON_THE_HOST):
        pytest.skip("stock cannot capture it")
    ours = gpu.serving(*due(family, sample, "cuda", "triton"))
    inputs = sample.placed("cuda", torch.float32)
    both_passes(sample.function, inputs)  # stock, which starts cuBLAS and the like
    inputs = sample.placed("cuda", torch.float32)
    monkeypatch.setattr(choices, "settled", {})
    with ours.running():
        graph, results = captured(sample.function, inputs)
        inputs[0].data.copy_(inputs[0].data.flip(0))
        graph.replay()
        assert all(map(torch.equal, results, both_passes(sample.function, inputs)))


@serves("upsample_bilinear2d_backward")
def test_a_graph_outlives_calls_of_other_sizes(gpu):
    def resizing(size):
        return lambda maps: F.interpolate(maps, (9, size), mode="bilinear")

    inputs = [torch.randn(2, 3, 5, 7, device="cuda", requires_grad=True)]
    with gpu.running():
        graph, results = captured(resizing(11), inputs)
        for size in range(12, 612):
            both_passes(resizing(size), inputs)
        torch.cuda.empty_cache()
        graph.replay()
        assert all(map(torch.equal, results, both_passes(resizing(11), inputs)))


@every_sample
def test_a_side_stream_gets_the_same_bits(gpu, family, sample):
    with gpu.serving(*due(family, sample, "cuda", "triton")).running():
        expected = sample.run("cuda")
        torch.cuda.synchronize()
        torch.cuda._sleep(10**8)  # work sent to the default stream would now be late
        with torch.cuda.stream(torch.cuda.Stream()):
            actual = [result.cpu() for result in sample.run("cuda")]
    assert all(torch.equal(a, b.cpu()) for a, b in zip(actual, expected))


@pytest.mark.slow
@every_sample
def test_reduce_overhead(gpu, family, sample):
    if has_trait(family, sample, Trait.READS_ON_THE_HOST):
        pytest.skip("stock cannot capture it")
    inputs = sample.placed("cuda", torch.float32)
    torch._dynamo.reset()
    compiled = torch.compile(lambda *inputs: sample.function(*inputs), mode="reduce-overhead")
    with gpu.serving(*due(family, sample, "cuda", "triton")).running():
        expected = both_passes(sample.function, inputs)
        for _ in range(3):  # it warms up, records, and replays
            torch.compiler.cudagraph_mark_step_begin()
            actual = [result.clone() for result in both_passes(compiled, inputs)]
    torch.testing.assert_close(actual, list(expected), rtol=1e-4, atol=1e-4)
