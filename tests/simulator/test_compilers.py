"""TorchScript and torch.compile work on the simulated XPU, without Inductor or Triton."""

import functools
import operator

import pytest
import torch
from torch.utils._content_store import hash_storage


def wave(x):
    return x.sin() * 2


@pytest.fixture
def inductor_graphs(xpu, monkeypatch):
    """The graphs that reach Inductor, which is replaced because it takes long to start."""
    graphs = []

    def compile_fx(graph, inputs, **options):
        graphs.append(graph)
        return graph

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", compile_fx)
    torch._dynamo.reset()
    yield graphs
    torch._dynamo.reset()


@pytest.mark.parametrize(
    "compiler",
    [
        pytest.param(
            getattr(torch.jit, "script", None),
            marks=pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="removed from torch"),
        ),
        functools.partial(torch.compile, fullgraph=True),
        functools.partial(torch.compile, fullgraph=True, backend="aot_eager"),
    ],
    ids=["script", "default", "aot_eager"],
)
def test_compiled_code_runs_both_passes(xpu, inductor_graphs, compiler):
    x = torch.randn(4, device=xpu, requires_grad=True)
    result = compiler(wave)(x)
    result.sum().backward()
    torch.testing.assert_close((result, x.grad), (wave(x), 2 * x.cos()))
    assert not inductor_graphs


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_attention_compiles(xpu, inductor_graphs, mode):
    if mode is torch.inference_mode and torch.__version__ >= "2.5" and torch.__version__ < "2.9":
        pytest.skip("a documented limit: tracing goes around the simulator's attention kernel")

    def attend(x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x)

    with mode():
        x = torch.randn(1, 2, 3, 4)
        result = torch.compile(attend, fullgraph=True)(x.to(xpu))
    torch.testing.assert_close(result.cpu(), attend(x))


def test_a_graph_that_makes_its_own_xpu_tensor_avoids_inductor(inductor_graphs):
    assert torch.compile(lambda x: wave(x.to("xpu")), fullgraph=True)(torch.ones(2)).is_xpu
    assert not inductor_graphs


def test_a_cpu_graph_goes_to_inductor(inductor_graphs):
    torch.compile(wave)(torch.ones(2))
    assert len(inductor_graphs) == 1


@pytest.mark.slow
def test_inductor_still_compiles_for_the_cpu(xpu):
    from torch._inductor.utils import run_and_get_code

    x = torch.randn(8)
    result, (code,) = run_and_get_code(torch.compile(wave), x)
    torch.testing.assert_close(result, wave(x))
    assert "cpp_fused" in code


def test_there_is_no_triton(xpu):
    assert not torch.utils._triton.has_triton()
    assert not torch._dynamo.utils.has_triton()


@pytest.mark.parametrize("length", [0, 1, 6, 7])
def test_xor_sum(xpu, length):
    values = torch.randint(2**30, (length,), dtype=torch.int32)
    expected = functools.reduce(operator.xor, values.tolist(), 0)
    assert torch.ops.prims.xor_sum(values.to(xpu), [0]).item() == expected


def test_hash_storage_tells_contents_apart(xpu, monkeypatch):
    monkeypatch.setattr(torch._dynamo.utils, "has_triton", lambda: True)
    first, same, other = (
        hash_storage(torch.arange(start, start + 8, device=xpu).untyped_storage())
        for start in (0, 0, 1)
    )
    assert first == same != other
