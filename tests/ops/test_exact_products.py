"""The portable mode's int8 kernels have the plain form's bits."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support.comparing import noise
from support.intel_cpu.ocloc import build
from support.portable import assert_same_bits, both_passes

import xpu_compile_enable as xce
from xpu_compile_enable.primitives import products
from xpu_compile_enable.primitives.products import rules, variants
from xpu_compile_enable.runtime import choices

pytestmark = [
    pytest.mark.kernels,
    pytest.mark.skipif(torch.__version__ < "2.9", reason="the portable mode needs torch 2.9"),
]


def learned(*shape, dtype=torch.float32):
    """Of many sizes, so that every byte of a digit is used, and some are not."""
    values = noise(*shape).float()
    return (values * (values * 1000).sin().mul(5).exp()).to(dtype).requires_grad_()


def on_route(route, device, function, *inputs):
    with xce.enabled(portable=True, route=route):
        return both_passes(function, *inputs, place=lambda x: x.to(device, copy=True))


def require_the_plain_bits(device, function, *inputs):
    choices.taken.clear()
    actual = on_route("triton", device, function, *inputs)
    assert {choice.route for choice in choices.taken} == {"triton"}
    assert_same_bits(actual, on_route("torch", "cpu", function, *inputs))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_a_batch_of_matrices(device, dtype):
    require_the_plain_bits(
        device, torch.bmm, learned(2, 37, 70, dtype=dtype), learned(2, 70, 45, dtype=dtype)
    )


CONVOLUTIONS = {
    "groups": (partial(F.conv2d, padding=1, groups=2), (2, 6, 5, 6), (8, 3, 3, 3)),
    "strided": (partial(F.conv2d, stride=2, dilation=(1, 2)), (2, 3, 7, 9), (20, 3, 3, 2)),
    "by two and three": (partial(F.conv2d, stride=(2, 3), padding=1), (2, 5, 8, 9), (18, 5, 3, 4)),
    "many channels": (partial(F.conv2d, padding=(1, 3)), (1, 64, 3, 2), (24, 64, 2, 2)),
    "many images": (partial(F.conv1d, stride=2, padding=1), (56, 8, 7), (8, 8, 3)),
    "one tap": (partial(F.conv2d, stride=(2, 1), padding=(1, 0)), (2, 24, 5, 3), (32, 24, 1, 1)),
    "each pixel": (F.conv2d, (3, 24, 2, 5), (32, 24, 1, 1)),
    "one place": (F.conv2d, (20, 3, 2, 4), (24, 3, 2, 4)),
    "depthwise": (partial(F.conv2d, padding=2, groups=8), (2, 8, 5, 4), (8, 1, 5, 5)),
    "volumes": (partial(F.conv3d, padding=1), (2, 3, 2, 3, 4), (3, 3, 2, 2, 2)),
    "a tap beyond": (
        partial(F.conv_transpose1d, padding=2, output_padding=1, dilation=2),
        (1, 32, 2),
        (32, 1, 2),
    ),
    "transposed": (partial(F.conv_transpose1d, stride=2), (2, 18, 9), (18, 18, 3)),
}


@pytest.mark.parametrize("is_channels_last", [False, True])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution(device, name, is_channels_last):
    convolve, maps, weight = CONVOLUTIONS[name]
    maps = learned(*maps).detach()
    maps = maps.movedim(1, -1).contiguous().movedim(-1, 1) if is_channels_last else maps
    inputs = maps.requires_grad_(), learned(*weight)
    inputs += (learned(convolve(*inputs).shape[1]),)
    require_the_plain_bits(device, convolve, *inputs)


@pytest.mark.parametrize("terms", [5, 24, 1100])
def test_a_bias_is_added_before_the_one_rounding(device, terms):
    inputs = (learned(*shape, dtype=torch.bfloat16) for shape in [(9, terms), (16, terms), [16]])
    require_the_plain_bits(device, F.linear, *inputs)


def test_factors_with_gaps_and_repeats(device):
    def product(a, b):
        return a[:, ::2] @ b[:1].expand(1050, -1)

    require_the_plain_bits(device, product, learned(3, 2100).detach(), learned(2, 8).detach())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_long_sum_with_its_further_digit(device, monkeypatch, dtype):
    monkeypatch.setattr(rules, "LONG", 64)
    require_the_plain_bits(
        device, torch.mm, learned(9, 700, dtype=dtype), learned(700, 5, dtype=dtype)
    )


@pytest.mark.parametrize("splits", [3, 10])
@pytest.mark.parametrize("is_channels_last", [False, True])
def test_the_count_of_splits_changes_no_bit(device, monkeypatch, splits, is_channels_last):
    monkeypatch.setattr(variants, "count_splits", lambda _, tiles, runs: min(splits, runs))
    maps, weight = learned(1, 130, 3, 3).detach(), learned(19, 130, 2, 2).detach()
    maps = maps.contiguous(memory_format=torch.channels_last) if is_channels_last else maps
    require_the_plain_bits(device, F.conv2d, maps, weight, learned(19).detach())


def test_wide_tiles_and_long_lines(device):
    a, b = (learned(rows, 1030, dtype=torch.bfloat16).detach() for rows in (3, 72))
    require_the_plain_bits(device, F.linear, a, b)


def test_a_sum_too_long_for_int32(device, monkeypatch):
    """Each digit is large and of one sign, so that a level's sum is too."""
    if device == "cpu":
        pytest.skip("the interpreter would take a minute")
    monkeypatch.setattr(variants, "count_splits", variants.count_splits.__wrapped__)
    monkeypatch.setattr(variants, "_TO_JOIN", 1e9)
    length, worst = 90_000, -(0x7D808080 / 2**30)
    a, b = torch.full((2, length), worst), torch.full((length, 3), worst)
    require_the_plain_bits(device, torch.mm, a, b)
    (found,) = on_route("torch", "cpu", torch.mm, a, b)
    assert found[0, 0].item() == pytest.approx(length * worst**2, rel=1e-6)


def test_infinities_and_the_ends_of_the_range(device):
    a, b = learned(40, 20).detach(), learned(20, 9).detach()
    a[0, 0], a[1, 1], a[2, 2], b[1, 0], b[3, 3] = math.inf, -math.inf, math.nan, 0, math.inf
    a[3], a[4], a[5], a[6, 0] = a[3] * 1e-40, a[4] * 1e30, 0, torch.finfo(torch.float32).max
    b[:, 7], b[:, 8] = b[:, 7] * 1e-30, b[:, 8] * 1e30
    require_the_plain_bits(device, torch.mm, a, b)


def test_infinities_in_a_convolution(device):
    maps, weight, bias = (learned(*shape).detach() for shape in [(2, 4, 4, 5), (3, 4, 3, 2), [3]])
    maps[0, 0, 0, 0], maps[1, 2, 3, 4], bias[0] = math.inf, -math.inf, math.inf
    convolve = partial(F.conv2d, stride=(2, 1), padding=1)
    require_the_plain_bits(device, convolve, maps, weight.requires_grad_(), bias)


def test_a_kernel_that_is_one_bit_off_gives_way_to_the_plain_form(device, monkeypatch):
    if device == "cpu":
        pytest.skip("needs --intel, or --device cuda or xpu")
    right = products.IN_BYTES.triton
    wrong = lambda *args: (right(*args).view(torch.int32) ^ 1).view(torch.float32)  # noqa: E731
    monkeypatch.setattr(products.IN_BYTES, "triton", wrong)
    monkeypatch.setattr(choices, "settled", {})
    monkeypatch.setattr(choices, "fallbacks", {})
    inputs = learned(9, 30), learned(30, 9)
    actual = on_route("auto", device, torch.mm, *inputs)
    assert "products disagrees" in choices.describe_fallbacks()
    assert_same_bits(actual, on_route("torch", "cpu", torch.mm, *inputs))


@pytest.mark.parametrize(
    ("dtype", "terms"), [(torch.bfloat16, 64), (torch.float32, 64), (torch.float32, 2**15)], ids=str
)
def test_they_use_intels_matrix_units_and_spill_no_registers(forms_for_matrix_units, dtype, terms):
    a = torch.ones(40, terms, dtype=dtype)
    on_route("triton", "xpu", torch.mm, a, a.T)
    maps = a.view(40, -1, 4, 4)
    on_route("triton", "xpu", partial(F.conv2d, padding=1), maps, maps)
    with_products = [form for form in forms_for_matrix_units if "tt.dot" in form.asm["ttir"]]
    assert {form.name for form in with_products} == {"multiply_bytes", "put_infinities"}
    assert all("dpas" in form.asm["ttgir"] for form in with_products)
    logs = [build(form.asm["spv"], "pvc", form.metadata.build_flags) for form in with_products]
    assert [(form.name, log) for form, log in zip(with_products, logs) if "spill" in log] == []
