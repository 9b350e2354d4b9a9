"""The graphs that torch.compile hands to its backend, run without generating code."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support.comparing import determinism, recording
from support.compiling import (
    TRACEABLE,
    Traced,
    assert_match_stock,
    forward_and_backward,
    kept_whole,
    placed,
    together,
)
from torch.utils.checkpoint import checkpoint

import xpu_compile_enable as xce
from xpu_compile_enable.ops.samples import Sample, learned, of_shape

OURS = "_xpu_compile_enable"
BY_NAME = {sample.name: sample for _, sample in TRACEABLE}


def resize(mode, *shape, **options):
    return Sample(mode, partial(F.interpolate, mode=mode, **options), of_shape(*shape))


BILINEAR = resize("bilinear", 2, 3, 5, 6, size=(8, 13), align_corners=True)
NEAREST = resize("nearest", 2, 3, 5, 6, scale_factor=2)


def trace(samples, device="cpu", backend=None, **layout):
    backend = backend or Traced()
    compiled = torch.compile(together(samples), backend=backend, fullgraph=True)
    results = forward_and_backward(compiled, placed(samples, device, **layout))
    assert not backend.wrong_strides
    return backend, results


@pytest.mark.parametrize("where", ["xpu", pytest.param("cpu", marks=pytest.mark.slow)])
def test_no_operator_of_the_catalog_becomes_index_put(request, where):
    if where == "xpu":
        request.getfixturevalue("xpu")
    pairs = [pair for pair in TRACEABLE if pair[1].without != where]
    samples = [sample for _, sample in pairs]
    due = {name for pair in pairs for name in kept_whole(*pair, where)}
    xce.enable(devices=where, route="torch")
    with determinism(), recording() as served:
        # Some of torch's shape rules are wrong about the CPU's own kernels in channels_last.
        graphs, results = trace(samples, where, channels_last=where == "xpu")
    assert not graphs.named("index_put")
    assert due <= served
    assert_match_stock(samples, results)


def test_resizing_has_a_fused_forward_and_a_backward_that_gathers():
    samples = [
        BILINEAR,
        NEAREST,
        resize("nearest", 2, 3, 7, size=4),
        resize("nearest", 1, 2, 3, 4, 5, size=(4, 9, 5)),
        resize("nearest-exact", 2, 3, 5, 6, size=(7, 13)),
        resize("bilinear", 2, 3, 5, 6, scale_factor=(1.7, 0.6)),
        Sample(
            "the operator itself",
            lambda maps: torch.ops.aten.upsample_bilinear2d(maps, [7, 9], False),
            of_shape(2, 3, 5, 6),
        ),
    ]
    xce.enable(devices="cpu")
    with determinism():
        graphs, results = trace(samples, channels_last=True)
    assert not graphs.named("index_put")
    assert graphs.named("upsample") == graphs.named(OURS) == graphs.named("backward")
    assert len(graphs.named(OURS)) == 5
    assert_match_stock(samples, results)


def test_a_scale_that_the_kernels_ignore_keeps_a_gradient_that_fits_the_forward():
    sample = resize("linear", 1, 2, 10, scale_factor=1.05)
    with determinism():
        _, stock = trace([sample])
        torch.compiler.reset()
        xce.enable(devices="cpu")
        torch.testing.assert_close(trace([sample])[1], stock)


@pytest.mark.parametrize(
    ("settings", "deterministic"),
    [
        (dict(devices="cpu"), False),
        (dict(devices="xpu"), True),
        (dict(devices="cpu", skip="compiled_operators"), True),
        (dict(devices="cpu", skip="interpolate,scatter,put,scatter_reduce"), True),
    ],
    ids=["no determinism", "another device", "skipped", "families skipped"],
)
def test_otherwise_the_graph_is_stock(settings, deterministic):
    samples = [NEAREST, BY_NAME["index_add"], BY_NAME["put_"]]
    with determinism(deterministic):
        stock, _ = trace(samples)
        torch.compiler.reset()
        xce.enable(**settings)
        assert trace(samples)[0].operators == stock.operators
    assert stock.named("index_put")


def test_one_graph_serves_every_size():
    def function(maps, index):
        large = F.interpolate(maps, scale_factor=2) + F.interpolate(
            maps, [2 * side for side in maps.shape[2:]], mode="bilinear"
        )
        return large.index_select(3, index)

    def gradient(function, *shape):
        maps = learned(*shape)
        return torch.autograd.grad(function(maps, torch.arange(shape[3] + 4)).square().sum(), maps)

    shapes = [(2, 3, 5, 7), (4, 3, 9, 6), (3, 3, 8, 13)]
    expected = [gradient(function, *shape) for shape in shapes]
    graphs = Traced()
    compiled = torch.compile(function, backend=graphs, fullgraph=True, dynamic=True)
    xce.enable(devices="cpu")
    with determinism():
        torch.testing.assert_close([gradient(compiled, *shape) for shape in shapes], expected)
    assert graphs.compilations == 1
    assert len(graphs.named(OURS)) == 3


@pytest.mark.parametrize("name", ["max_pool3d", "max_unpool2d", "max_unpool3d"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_result_stays_channels_last_as_in_eager_mode(xpu, name, dynamic):
    sample, graphs = BY_NAME[name], Traced()
    compiled = torch.compile(together([sample]), backend=graphs, fullgraph=True, dynamic=dynamic)
    inputs = placed([sample], xpu, channels_last=True)
    xce.enable()
    with determinism():
        assert sample.function(*inputs[0]).movedim(1, -1).is_contiguous()
        results = forward_and_backward(compiled, inputs)
    assert results[0][0].movedim(1, -1).is_contiguous()
    assert graphs.named(OURS) and not graphs.wrong_strides
    assert_match_stock([sample], results)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear"])
@pytest.mark.parametrize("batch", ["empty", "masked"])
def test_a_batch_that_may_be_empty_is_resized(mode, batch):
    if batch == "masked" and torch.__version__ < "2.9":
        pytest.skip("stock cannot compile it")
    keep = slice(0) if batch == "empty" else torch.tensor([True, False, True])
    sample = Sample(mode, lambda x: F.interpolate(x[keep], (6, 8), mode=mode), of_shape(3, 2, 3, 4))
    xce.enable(devices="cpu")
    with determinism(), torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        _, results = trace([sample])
    assert_match_stock([sample], results)


def test_autocast_gives_the_types_that_it_gives_without_the_plugin():
    samples = [s._replace(function=torch.autocast("cpu")(s.function)) for s in (BILINEAR, NEAREST)]
    with determinism():
        _, stock = trace(samples, dtype=torch.bfloat16)
        torch.compiler.reset()
        xce.enable(devices="cpu")
        graphs, ours = trace(samples, dtype=torch.bfloat16)
    assert len(graphs.named(OURS)) == 2
    torch.testing.assert_close(ours, stock, rtol=0.02, atol=0.02)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="Dynamo cannot trace resizing under vmap")
def test_resizing_under_checkpointing_and_torch_func():
    def loss(maps):
        return NEAREST.function(maps).square().sum()

    def function(maps):
        recomputed = checkpoint(BILINEAR.function, maps.sin(), use_reentrant=False).sum()
        return recomputed + torch.vmap(torch.func.grad(loss))(maps[:, None]).square().sum()

    samples = [Sample("nested", function, BILINEAR.inputs)]
    xce.enable(devices="cpu")
    with determinism():
        graphs, results = trace(samples)
    assert graphs.named(f"{OURS}.upsample_bilinear2d_backward")
    assert_match_stock(samples, results)


def test_on_xpu_without_inductor(xpu):
    """On a GPU, torch.nn.functional has branches of its own for determinism."""
    names = ("interpolate bilinear", "interpolate trilinear", "pad replicate 2-D", "max_pool3d")
    pairs = [pair for pair in TRACEABLE if pair[1].name in names]
    samples = [NEAREST, *(sample for _, sample in pairs)]
    due = {name for pair in pairs for name in kept_whole(*pair, "xpu")}
    xce.enable()
    with determinism(), recording() as served:
        graphs, results = trace(samples, xpu, Traced(decompose=False))
    assert not graphs.named("index_put")
    assert len(due) == len(names) and due <= served
    assert_match_stock(samples, results)


def test_export_names_only_stock_operators():
    class Model(torch.nn.Module):
        def forward(self, maps, index):
            return BILINEAR.function(maps).index_add(0, index, maps.new_ones(2, 3, 8, 13))

    xce.enable(devices="cpu")
    with determinism():
        assert trace([BILINEAR])[0].named(OURS)
        program = torch.export.export(Model(), (learned(2, 3, 5, 6), torch.tensor([1, 1])))
        assert OURS not in str(program.graph) + str(program.run_decompositions().graph)
