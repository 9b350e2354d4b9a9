"""The portable mode's fused formulas and its sums have the plain form's bits."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support.comparing import noise
from support.portable import assert_same_bits, both_passes
from torch import nn

import xpu_compile_enable as xce
from xpu_compile_enable.runtime import plans
from xpu_compile_enable.runtime.launching import Kernel

pytestmark = [
    pytest.mark.kernels,
    pytest.mark.skipif(torch.__version__ < "2.9", reason="the portable mode needs torch 2.9"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),  # the interpreter's NumPy overflows
]
EDGES = torch.tensor(
    [0, -0.0, torch.inf, -torch.inf, torch.nan, 1e-41, -1e-41, 100, -100, 1, 3, -3]
)


@pytest.fixture
def kernels_of(device, monkeypatch):
    """Requires the plain form's bits in both passes, and gives the kernels that ran."""
    names, launch = set(), Kernel.__call__

    def noting(kernel, *args, **options):
        names.add(kernel.jit.fn.__name__)
        launch(kernel, *args, **options)

    def kernels_of(function, *inputs):
        inputs = [each.detach().requires_grad_(each.is_floating_point()) for each in inputs]
        with xce.enabled(portable=True, route="triton"):
            actual = both_passes(function, *inputs, place=lambda x: x.to(device, copy=True))
        with xce.enabled(portable=True, route="torch"):
            expected = both_passes(function, *inputs)
        assert_same_bits(actual, expected)
        assert actual[0].stride() == expected[0].stride()
        return names

    monkeypatch.setattr(Kernel, "__call__", noting)
    return kernels_of


def with_edges(dtype=torch.float32):
    return torch.cat([EDGES, noise(200).float() * 3]).to(dtype)


ONE_OPERAND = [
    "gelu", "silu", "mish", "hardswish", "softplus", "elu", "sigmoid", "tanh", "log", "rsqrt",
]  # fmt: skip


@pytest.mark.parametrize("name", ONE_OPERAND)
def test_a_function_of_one_operand(kernels_of, name):
    function = getattr(torch, name, None) or getattr(F, name)
    assert f"fused_{name}" in kernels_of(function, with_edges())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_is_rounded_once(kernels_of, dtype):
    assert "fused_add" in kernels_of(lambda x: x.add(x.flip(0), alpha=0.3) * 7e3, with_edges(dtype))


def test_the_sign_of_an_option_that_is_zero_counts(kernels_of):
    for zero in (0.0, -0.0):
        assert "fused_threshold" in kernels_of(partial(F.threshold, threshold=1, value=zero), EDGES)


def test_a_second_call_needs_no_new_kernel(kernels_of):
    from xpu_compile_enable.portable.fusing import source

    assert "fused_log_sigmoid_backward" in kernels_of(F.logsigmoid, EDGES)
    before = source.for_elements.cache_info().currsize
    kernels_of(F.logsigmoid, EDGES)
    assert source.for_elements.cache_info().currsize == before


def test_autograd_learns_that_a_kernel_changed_a_list(device):
    with xce.enabled(portable=True, route="triton"):
        weight = torch.ones(4, device=device, requires_grad=True)
        loss = (weight * weight).sum()
        with torch.no_grad():
            torch._foreach_add_([weight], 2.0)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_a_root_is_the_nearest_also_beside_a_power_of_two(kernels_of):
    fields = torch.tensor([0, 1, 126, 127, 128, 254], dtype=torch.int32)[:, None] << 23
    mantissas = torch.cat([torch.arange(-300, 300), torch.arange(2000) * 4099]).int() % 2**23
    assert "fused_sqrt" in kernels_of(torch.sqrt, (fields + mantissas).view(torch.float32))


def test_each_pair_of_edges_is_divided_rightly(kernels_of):
    assert "fused_addcdiv" in kernels_of(lambda a, b: a.addcdiv(a, b), EDGES, EDGES[:, None])


def test_a_product_is_never_fused_with_a_sum(kernels_of):
    inputs = (noise(300, seed=seed).float() for seed in range(3))
    assert "fused_addcmul" in kernels_of(lambda *x: torch.addcmul(*x, value=0.7), *inputs)


@pytest.mark.parametrize("shape", [(), (5,), (4, 1), (3, 1, 1), (3, 1, 5), (3, 4, 5)], ids=str)
def test_an_operand_that_is_spread_or_lies_otherwise(kernels_of, shape):
    x, other = noise(4, 5, 3).float().movedim(2, 0), noise(*shape or [1]).float().view(shape)
    assert "fused_lerp" in kernels_of(lambda a, b: torch.lerp(a, b, 0.3), x, other)


def test_more_dimensions_than_numpy_has(kernels_of):
    assert "fused_tanh" in kernels_of(torch.tanh, EDGES.view(-1, *[1] * 40))


def test_a_formula_that_reads_a_table_stays_plain(kernels_of):
    assert not any("sin" in name for name in kernels_of(torch.sin, with_edges()))


NORMS = {
    "group_norm": lambda x, w: F.group_norm(x, 2, w, w),
    "batch_norm": lambda x, w: F.batch_norm(x, w.detach() * 1, w.detach() * 1, w, w, True),
    "softmax": lambda x, w: x.softmax(1) + x.log_softmax(2),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_whose_sums_are_not_over_rows(kernels_of, device, name):
    maps = noise(2, 6, 3, 5).float().contiguous(memory_format=torch.channels_last)
    if (device, name) == ("cuda", "group_norm"):
        maps = maps.contiguous()  # torch does so there, and the strides would differ from the CPU's
    assert "_take_tiles" in kernels_of(NORMS[name], maps, noise(6).float())


BY_ROWS = {
    "norm": lambda x, w: F.layer_norm(x, w.shape, w, w),
    "softmax": lambda x, w: x.softmax(-1),
    "log_softmax": lambda x, w: x.log_softmax(-1),
}


@pytest.mark.parametrize(("width", "dtype"), [(5, torch.bfloat16), (1000, torch.float32)], ids=str)
@pytest.mark.parametrize("name", BY_ROWS)
def test_sums_over_rows_are_in_one_kernel_with_the_rest(kernels_of, name, width, dtype):
    x = noise(len(EDGES) + 3, width).float() * 4
    x[: len(EDGES), 2], x[-1], x[-2] = EDGES, -torch.inf, 0
    found = kernels_of(BY_ROWS[name], x.to(dtype), noise(width).to(dtype))
    assert {f"fused_{name}", f"fused_{name}_backward"} <= found


def test_a_scalar_has_no_row(kernels_of):
    assert "fused_softmax" not in kernels_of(lambda x: x.softmax(0), torch.tensor(3.0))


@pytest.mark.parametrize(
    "options", [{}, dict(is_causal=True), dict(dropout_p=0.4)], ids=["plain", "causal", "dropout"]
)
def test_attention(kernels_of, options):
    def attend(*inputs):
        torch.default_generator.manual_seed(1)
        return F.scaled_dot_product_attention(*inputs, **options)

    found = kernels_of(attend, *[noise(1, 2, 19 + bool(n), 24, seed=n).float() for n in range(3)])
    assert "fused_attention_weights" in found
    assert ("draw_uniform" in found) == ("dropout_p" in options)


RESAMPLINGS = {
    "bicubic": lambda x: F.interpolate(x, (9, 4), mode="bicubic"),
    "bilinear": lambda x: F.interpolate(x, (13, 4), mode="bilinear"),
    "corners": lambda x: F.interpolate(x[:, :, 2:3], (3, 14), mode="bilinear", align_corners=True),
    "scaled": lambda x: F.interpolate(x.half(), scale_factor=(0.3, 1.7), mode="bilinear"),
    "nearest": lambda x: F.interpolate(x, (11, 3)),
    "average": lambda x: F.avg_pool2d(x.bfloat16(), 3, 2, 1),
}


@pytest.mark.parametrize("name", RESAMPLINGS)
def test_resizing_and_averaging(kernels_of, name):
    maps = noise(2, 3, 5, 6).float().contiguous(memory_format=torch.channels_last)
    maps[0, 0, 2, 2] = torch.inf
    assert "add_taps" in kernels_of(RESAMPLINGS[name], maps)


def test_a_scatter(kernels_of):
    def add(terms, index):
        return terms.new_zeros(40, 4).index_add(0, index, terms.view(-1, 4))

    assert "_take_slots" in kernels_of(add, with_edges(), torch.arange(53) ** 2 % 37)


def test_a_scatter_out_of_range_is_an_error(kernels_of, device):
    if device == "cuda":
        pytest.skip("its error would end the process")
    with pytest.raises((IndexError, RuntimeError), match="out of (range|bounds)"):
        kernels_of(lambda x, index: x.index_add(0, index, x), EDGES, torch.arange(1, 13))


@pytest.mark.parametrize(
    ("channels", "dtype", "ratio", "aligned"),
    [(2, torch.float32, -1, True), (18, torch.float32, 2, False), (17, torch.bfloat16, 0, False)],
    ids=str,
)
def test_roi_align(kernels_of, monkeypatch, channels, dtype, ratio, aligned):
    from torchvision.ops import roi_align

    from xpu_compile_enable.primitives.box_totals import triton

    monkeypatch.setattr(triton, "_SUMS_AT_ONCE", 600)
    maps = noise(2, channels, 5, 6).to(dtype)
    maps[0, 0, 2, 2], maps[0, 1, 1:3, 1] = torch.inf, torch.tensor([torch.inf, -torch.inf])
    inside, beyond, huge = [0, 1.3, 0.4, 8.9, 6.1], [1, -5, 3, 4, 15], [1, -1e9, 2, 1e9, 5]
    turned, point, bad = [1, 7, 6, 2, 1], [0, 3, 3, 3, 3], [0, 1, torch.nan, 4, 4]
    rois = torch.tensor([inside, beyond, huge, turned, point, bad]).to(dtype)

    def pool(maps):
        return roi_align(maps, rois.to(maps.device), (2, 3), 0.7, ratio, aligned)

    assert {"pool_bins", "spread_bins"} <= kernels_of(pool, maps)


def test_nms(kernels_of):
    from torchvision.ops import nms

    corners = noise(60, 2).float()
    boxes = torch.cat([corners, corners + 1], 1)
    assert "fused_overlap" in kernels_of(lambda x: nms(x.detach(), x[:, 0].detach(), 0.3), boxes)


def test_dropout(kernels_of):
    def drop(x):
        torch.default_generator.manual_seed(1)
        return F.dropout(x, 0.3)

    assert "draw_uniform" in kernels_of(drop, noise(30, 70).float().T)


@pytest.mark.parametrize("options", [dict(foreach=True), dict(fused=True)], ids=str)
def test_an_optimizer_takes_many_tensors_in_a_launch(kernels_of, monkeypatch, options):
    def stepped(*tensors):
        weights = [tensor.detach().clone() for tensor in tensors]
        weights[1] = torch.cat([weights[1]] * 2)[1:]  # it is not aligned
        for weight in weights:
            weight.grad = weight * weight - 0.5
        torch.nn.utils.clip_grads_with_norm_(weights, 1, weights[0].new_tensor(3))
        torch.optim.AdamW(weights, amsgrad=True, **options).step()
        return weights

    names, launch = [], Kernel.__call__
    monkeypatch.setattr(
        Kernel, "__call__", lambda k, *a, **o: names.append(k.jit.fn.__name__) or launch(k, *a, **o)
    )
    tensors = [noise(*shape).float() for shape in [[1], [3], [1100], [7, 9], *[[2]] * 11]]
    tensors[3] = tensors[3].T
    assert {"fused_lerp", "fused_addcdiv"} <= kernels_of(stepped, *tensors)
    assert names.count("fused_addcdiv") == 3  # twelve tensors, two, and the one that is off


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("dims", [(0,), (1,), (2,), (0, 2), (0, 1, 2)], ids=str)
def test_sums_and_means_of_several_tiles(kernels_of, monkeypatch, dims, is_shared):
    from xpu_compile_enable.primitives.totals import rules, triton

    monkeypatch.setattr(rules, "_FEW_STEPS", 0 if is_shared else 99)
    monkeypatch.setattr(triton, "_PROGRAMS", {True: 6, False: 6})
    terms = (noise(2, 35, 270) * (noise(2, 35, 270, seed=1) * 9).exp()).float()
    if len(dims) < 3:
        terms[0, 0, :12], terms[1, 5] = EDGES, terms[1, 5] * 1e-42
    found = kernels_of(lambda x: torch.stack([x.sum(dims), x.mean(dims)]), terms)
    assert "_take_tiles" in found and ("_round" in found) == is_shared


def test_a_captured_step_replays_to_the_bits_of_the_cpu(device):
    if device != "cuda":
        pytest.skip("needs --device cuda")

    def trained(device):
        torch.manual_seed(0)
        front = nn.Conv2d(3, 24, 3, 2), nn.BatchNorm2d(24), nn.GELU(), nn.Flatten(2)
        block = nn.TransformerEncoderLayer(16, 2, 40, 0.0, batch_first=True)
        model, images = nn.Sequential(*front, block).to(device), torch.randn(2, 3, 9, 9).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)

        def step():
            optimizer.zero_grad()
            model(images).square().mean().backward()
            optimizer.step()

        step(), step()
        if device == "cuda":
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                step()
        for _ in range(3):
            images.copy_(torch.randn(images.shape))
            graph.replay() if device == "cuda" else step()
        return [*model.state_dict().values()]

    with xce.enabled(portable=True):
        assert_same_bits(trained(device), trained("cpu"))


def test_a_call_that_recurs_gets_a_plan_with_the_same_bits(device, monkeypatch):
    if device == "cpu":
        pytest.skip("needs --intel, or --device cuda or xpu")
    monkeypatch.setattr(plans, "written", {})
    monkeypatch.setattr(plans, "calls", {})
    monkeypatch.setattr(plans, "CALLS_BEFORE_A_PLAN", 1)

    def trained(device):
        torch.manual_seed(0)
        front = nn.Sequential(nn.Conv2d(3, 24, 3, 2), nn.BatchNorm2d(24), nn.ReLU(True)).to(device)
        for _ in range(4):
            tokens = front(torch.randn(2, 3, 9, 9, device=device)).flatten(2).mT
            tokens = F.layer_norm(F.scaled_dot_product_attention(tokens, tokens, tokens), [24])
            F.gelu(tokens).mean().backward()
        return [*front.state_dict().values(), *(each.grad for each in front.parameters())]

    with xce.enabled(portable=True, route="triton"):
        actual = trained(device)
    with xce.enabled(portable=True, route="torch"):
        assert_same_bits(actual, trained("cpu"))
    assert len(plans.written) >= 12
