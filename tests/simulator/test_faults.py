"""What each call does on the simulator under determinism, in each release of torch."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torchvision import ops

from xpu_compile_enable.simulator import intel

aten, nn = torch.ops.aten, torch._C._nn  # `nn` has none of F's detours round the kernels.
REPEATS, VARIES, MISSING = "repeats", "varies", "missing"


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to("xpu")


def labels(*shape, below=2):
    return (noise(*shape).abs() * 100).long() % below


def gradient(function, rank, *args, **kwargs):
    """A call that returns the function's gradient, on an input with `rank` spatial axes."""

    def call():
        input = noise(2, 4, *[6] * rank).requires_grad_()
        output = function(input, *args, **kwargs)
        return torch.autograd.grad(output, input, noise(*output.shape))[0]

    return call


def on_boxes(function, count=1):
    return gradient(lambda x: function(x, x.new_tensor([[0, 0, 0, 5, 5]])[:count], 2), 2)


def fractional(function, rank):
    return gradient(lambda x: function(x, 2, 3, _random_samples=x.new_zeros(2, 4, rank)), rank)


def sample(x):
    return F.grid_sample(x, noise(*x[:, 0].shape, x.dim() - 2), align_corners=False)


def pixel_loss(x, reduction):
    return F.nll_loss(x, labels(2, 6, 6), reduction=reduction)


def ctc(x):
    return F.ctc_loss(x.log_softmax(2), labels(4, 1) + 1, [2] * 4, [1] * 4)


def bag(x, mode):
    return F.embedding_bag(labels(3, 2), x, mode=mode)


def scatter(method, *args, dtype=torch.float32, **kwargs):
    def call():
        values = (1 + noise(64) / 9).to(dtype)
        return method(values[:2].clone(), 0, labels(64), values, *args, **kwargs)

    return call


def pad_backward_into_out():
    image = noise(1, 4, 4)
    return aten.reflection_pad2d_backward(image, image, [0] * 4, grad_input=noise(0))


integer_scatter = partial(scatter, dtype=torch.int64)
resize = partial(gradient, F.interpolate, size=9)

# Each call, then what it does from the given releases on. Before the first of them it repeats.
# fmt: off
CALLS = {
    "roi_align": (on_boxes(lambda *a: torch.ops.torchvision.roi_align(*a[:2], 1.0, 2, 2, 2, False)),
                  {6: "roi_align_backward_kernel_xpu"}),
    "ps_roi_align": (on_boxes(ops.ps_roi_align),
                     {4: MISSING, 7: "ps_roi_align_backward_kernel_xpu"}),
    "ps_roi_align, no boxes": (on_boxes(ops.ps_roi_align, 0), {4: MISSING, 7: REPEATS}),
    "roi_pool": (on_boxes(ops.roi_pool), {4: MISSING, 7: VARIES}),
    "ps_roi_pool": (on_boxes(ops.ps_roi_pool), {4: MISSING, 7: VARIES}),
    "deform_conv2d": (
        gradient(lambda x: ops.deform_conv2d(x, noise(2, 2, 6, 6), noise(1, 4, 1, 1)), 2),
        {4: MISSING, 7: "compute_grad_input"}),

    "linear": (resize(1, mode="linear"), {5: "upsample_linear1d_backward_out_xpu"}),
    "bilinear": (gradient(nn.upsample_bilinear2d, 2, [9, 9], False),
                 {5: "upsample_bilinear2d_backward_xpu", 6: VARIES,
                  7: "upsample_bilinear2d_backward_out_xpu"}),
    "bilinear, same size": (gradient(nn.upsample_bilinear2d, 2, [6, 6], False),
                            {5: "upsample_bilinear2d_backward_xpu", 6: REPEATS,
                             7: "upsample_bilinear2d_backward_out_xpu"}),
    "bicubic": (gradient(nn.upsample_bicubic2d, 2, [9, 9], False),
                {6: "upsample_bicubic2d_backward_out_xpu"}),
    "trilinear": (gradient(nn.upsample_trilinear3d, 3, [9, 9, 9], False),
                  {6: "upsample_trilinear3d_backward_out_xpu"}),
    "bilinear, antialiased": (resize(2, mode="bilinear", antialias=True),
                              {4: MISSING, 7: "upsample_bilinear2d_aa_backward_out_xpu"}),
    "bicubic, antialiased": (resize(2, mode="bicubic", antialias=True),
                             {4: MISSING, 7: "upsample_bicubic2d_aa_backward_out_xpu"}),
    "nearest": (resize(2), {}),
    "grid_sample 2-D": (gradient(sample, 2), {5: "grid_sampler_2d_backward_xpu"}),
    "grid_sample 3-D": (gradient(sample, 3), {4: MISSING, 6: "grid_sampler_3d_backward_xpu"}),

    "adaptive_avg_pool2d": (gradient(F.adaptive_avg_pool2d, 2, 4),
                            {5: "_adaptive_avg_pool2d_backward",
                             7: "adaptive_avg_pool2d_backward_xpu"}),
    "adaptive_avg_pool2d to 1": (gradient(F.adaptive_avg_pool2d, 2, 1), {}),
    "adaptive_avg_pool3d": (gradient(F.adaptive_avg_pool3d, 3, 3),
                            {6: "adaptive_avg_pool3d_backward_xpu"}),
    "adaptive_max_pool2d": (gradient(F.adaptive_max_pool2d, 2, 4),
                            {5: "adaptive_max_pool2d_backward_xpu"}),
    "adaptive_max_pool3d": (gradient(F.adaptive_max_pool3d, 3, (3, 3, 4)), {6: VARIES}),
    "adaptive_max_pool3d, even": (gradient(F.adaptive_max_pool3d, 3, 3), {}),
    "avg_pool3d": (gradient(F.avg_pool3d, 3, 2), {6: "avg_pool3d_backward_xpu"}),
    "max_pool2d": (gradient(F.max_pool2d, 2, 3, 1), {}),
    "max_pool3d": (gradient(F.max_pool3d, 3, 2), {6: "max_pool3d_with_indices_backward_xpu"}),
    "fractional_max_pool2d": (fractional(F.fractional_max_pool2d, 2),
                              {6: "fractional_max_pool2d_backward_xpu"}),
    "fractional_max_pool3d": (fractional(F.fractional_max_pool3d, 3),
                              {6: "fractional_max_pool3d_backward_xpu"}),
    "max_unpool2d": (lambda: F.max_unpool2d(noise(1, 2, 2), labels(1, 2, 2), 2),
                     {4: "max_unpooling2d_forward_out"}),
    "max_unpool3d": (lambda: F.max_unpool3d(noise(1, 2, 2, 2), labels(1, 2, 2, 2), 2),
                     {4: "max_unpooling3d_forward_out"}),

    "reflection 1-D": (gradient(nn.reflection_pad1d, 1, 2),
                       {5: "reflection_pad1d_backward_out_xpu"}),
    "reflection 2-D": (gradient(nn.reflection_pad2d, 2, 2),
                       {5: "reflection_pad2d_backward_xpu", 12: REPEATS}),
    "reflection 2-D, out=": (pad_backward_into_out,
                             {5: "reflection_pad2d_backward_out_xpu", 12: REPEATS}),
    "reflection 3-D": (gradient(nn.reflection_pad3d, 3, 2),
                       {4: MISSING, 5: "reflection_pad3d_backward_out_xpu"}),
    "replication 1-D": (gradient(nn.replication_pad1d, 1, 2),
                        {5: "replication_pad1d_backward_xpu"}),
    "replication 2-D": (gradient(nn.replication_pad2d, 2, 2),
                        {5: "replication_pad2d_backward_xpu"}),
    "replication 3-D": (gradient(nn.replication_pad3d, 3, 2),
                        {4: MISSING, 5: "replication_pad3d_backward_xpu"}),

    "nll_loss": (gradient(pixel_loss, 2, "mean"),
                 {4: MISSING, 5: "nll_loss2d_forward_kernel", 7: "nll_loss2d_forward_xpu"}),
    "nll_loss, unreduced": (gradient(pixel_loss, 2, "none"), {4: MISSING, 5: REPEATS}),
    "ctc_loss": (gradient(ctc, 1),
                 {6: "ctc_loss_backward_kernel", 7: "ctc_loss_backward_xpu"}),

    "bincount": (lambda: labels(9).bincount(), {}),
    "bincount, weighted": (lambda: labels(9).bincount(noise(9)), {5: "_bincount_xpu"}),
    "histc": (lambda: noise(9).histc(),
              {6: "_histc_xpu", 13: "_histc_xpu with floating point input"}),
    "histc of integers": (lambda: labels(9).histc(),
                          {4: "\"histogram_cpu\" not implemented for 'Long'", 6: "_histc_xpu",
                           13: REPEATS}),
    "histogram": (lambda: noise(9).histogram(3).hist,
                  {4: MISSING, 5: "histogramdd_linear_kernel_xpu",
                   6: "histogramdd_xpu_kernel_template"}),
    "histogram, given edges": (lambda: noise(9).histogram(noise(3).sort().values).hist,
                               {4: MISSING, 5: "histogramdd_kernel_xpu",
                                6: "histogramdd_xpu_kernel_template"}),
    "histogramdd": (lambda: torch.histogramdd(noise(9, 2), [2, 2]).hist,
                    {4: MISSING, 16: "histogramdd_xpu_kernel_template"}),
    "median": (lambda: noise(9).median(), {}),
    "median of an axis": (lambda: noise(9).median(0).values,
                          {4: MISSING, 5: "median XPU with indices output"}),
    "nanmedian, out=": (lambda: torch.nanmedian(noise(9), 0, out=(noise(0), labels(0))).values,
                        {5: "median XPU with indices output"}),
    "kthvalue": (lambda: noise(9).kthvalue(2).values, {6: "kthvalue XPU"}),
    "topk": (lambda: noise(4096).topk(256).values, {13: VARIES, 14: REPEATS}),
    "topk of a short slice": (lambda: noise(4095).topk(256).values, {}),

    "index_add": (scatter(torch.index_add), {}),
    "scatter": (scatter(torch.scatter), {}),
    "scatter, add": (scatter(torch.scatter, reduce="add"), {}),
    "scatter, add integers": (integer_scatter(torch.scatter, reduce="add"),
                              {11: "scatter_reduce_kernel"}),
    "scatter_, multiply": (scatter(torch.Tensor.scatter_, reduce="multiply"),
                           {4: "scatter_reduce_kernel"}),
    "scatter_add": (scatter(torch.scatter_add), {}),
    "scatter_add_ of integers": (integer_scatter(torch.Tensor.scatter_add_),
                                 {11: "scatter_add_kernel", 12: REPEATS}),
    "scatter_reduce, mean": (scatter(torch.scatter_reduce, "mean"), {}),
    "scatter_reduce, amax": (scatter(torch.scatter_reduce, "amax"), {}),
    "scatter_reduce, prod": (scatter(torch.scatter_reduce, "prod"),
                             {4: "scatter_reduce_kernel_prod"}),
    "scatter_reduce, sum of integers": (integer_scatter(torch.scatter_reduce, "sum"),
                                        {11: "scatter_reduce_kernel_sum", 12: REPEATS}),
    "scatter_reduce, mean of integers": (integer_scatter(torch.scatter_reduce, "mean"),
                                         {11: "scatter_reduce_kernel_mean", 12: REPEATS}),
    "index_reduce_": (scatter(torch.Tensor.index_reduce_, "amax"), {7: "index_reduce_xpu"}),
    "put": (lambda: noise(2).put(labels(64), noise(64)), {4: "put_"}),
    "take": (gradient(lambda x: x.take(labels(64)), 0), {6: VARIES, 7: "put_"}),
    "embedding_bag, max": (gradient(bag, 0, "max"),
                           {6: VARIES, 7: "embedding_bag_backward_xpu_max"}),
    "embedding_bag, sum": (gradient(bag, 0, "sum"), {}),
}
# fmt: on


def expected(name):
    history = CALLS[name][1]
    past = [minor for minor in history if torch.__version__ >= f"2.{minor}"]
    return history[max(past)] if past else REPEATS


def outcome(call):
    try:
        first = call()
    except NotImplementedError as error:
        assert "is not currently implemented for the XPU device" in str(error)
        return MISSING
    except RuntimeError as error:
        return str(error).partition(" does not have a deterministic implementation")[0]
    return REPEATS if all(torch.equal(call(), first) for _ in range(30)) else VARIES


@pytest.fixture(autouse=True)
def _no_cpu_fallback(monkeypatch):
    monkeypatch.delenv("PYTORCH_ENABLE_XPU_FALLBACK", raising=False)


@pytest.mark.parametrize("name", CALLS)
def test_under_determinism(xpu, deterministic, name):
    assert outcome(CALLS[name][0]) == expected(name)


@pytest.mark.skipif(torch.__version__ < "2.7", reason="some of these have no kernel before")
@pytest.mark.parametrize(
    ("call", "result"),
    [
        *[(CALLS[name][0], VARIES) for name in ("roi_align", "bicubic", "reflection 2-D", "put")],
        *[(CALLS[name][0], VARIES) for name in ("index_add", "scatter", "scatter_reduce, prod")],
        *[(CALLS[name][0], REPEATS) for name in ("histc", "kthvalue", "scatter_reduce, amax")],
        (gradient(F.avg_pool3d, 3, 3, 2), VARIES),
        (gradient(F.avg_pool3d, 3, 2, 2), REPEATS),
        (gradient(F.max_pool3d, 3, 2, 2, dilation=2), VARIES),
    ],
)
def test_without_determinism_only_kernels_that_race_vary(xpu, call, result):
    assert outcome(call) == result


@pytest.mark.skipif(torch.__version__ < "2.5", reason="it runs on the CPU before")
def test_warn_only_warns_and_varies(xpu):
    torch.use_deterministic_algorithms(True, warn_only=True)
    with pytest.warns(UserWarning, match="_bincount_xpu does not have a deterministic"):
        assert outcome(CALLS["bincount, weighted"][0]) == VARIES


def test_lanczos_resizing_is_missing_where_torch_has_it():
    is_listed = "aten::_upsample_lanczos2d_aa" in intel.faulty_operators()
    assert is_listed == hasattr(aten, "_upsample_lanczos2d_aa")


@pytest.mark.parametrize(
    ("operator", "call"),
    [
        ("aten::median.dim", "median of an axis"),
        ("aten::reflection_pad2d_backward", "reflection 2-D"),
        ("aten::upsample_bicubic2d_backward", "bicubic"),
        ("aten::_upsample_bicubic2d_aa_backward", "bicubic, antialiased"),
        ("aten::scatter_add", "scatter_add_ of integers"),
        ("aten::scatter.src", "scatter"),
        ("aten::topk", "topk"),
        ("torchvision::_roi_align_backward", "roi_align"),
        ("torchvision::_roi_pool_backward", "roi_pool"),
    ],
)
def test_faulty_operators_are_those_that_do_not_repeat(operator, call):
    assert (operator in intel.faulty_operators()) == (expected(call) != REPEATS)
