import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support.comparing import assert_close, leaf, noise, serves

pytestmark = serves("nll_loss2d_forward", "nll_loss2d_backward")


def labels(*shape, classes=4):
    return torch.randint(classes, shape, generator=torch.Generator().manual_seed(0))


@settings(max_examples=60)
@given(
    pixels=st.lists(st.integers(1, 5), min_size=1, max_size=3),
    weighted=st.booleans(),
    ignore_index=st.sampled_from([-100, 0, 255]),
    ignored=st.sampled_from([0, 2, 4]),  # of the four classes: none, some or all
    reduction=st.sampled_from(["mean", "sum"]),
    smoothing=st.sampled_from([None, 0.0, 0.2]),
)
def test_matches_the_stock_kernel(
    plain, pixels, weighted, ignore_index, ignored, reduction, smoothing
):
    def loss(logits, target, weight):
        options = {
            "weight": weight if weighted else None,
            "ignore_index": ignore_index,
            "reduction": reduction,
        }
        if smoothing is None:
            return F.nll_loss(logits, target, **options)
        return F.cross_entropy(logits, target, label_smoothing=smoothing, **options)

    target = labels(2, *pixels)
    target[target < ignored] = ignore_index
    plain.assert_matches_stock(loss, leaf(noise(2, 4, *pixels)), target, noise(4).abs())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_counts_more_pixels_than_float16_can(plain, dtype):
    scores, target = noise(1, 4, 300, 300, dtype=dtype) - 3, labels(1, 300, 300)
    actual, expected = leaf(scores.to(plain.device)), leaf(scores.double())
    with plain.running():
        loss = F.nll_loss(actual, target.to(plain.device))
        (loss * 4096).backward()
    reference = F.nll_loss(expected, target)
    (reference * 4096).backward()
    assert_close(loss.detach(), reference.detach())
    assert_close(actual.grad, expected.grad)


def test_large_class_weights_leave_a_float16_gradient(plain):
    scores = leaf(torch.zeros(1, 2, 200, 200, dtype=torch.float16, device=plain.device))
    with plain.running():
        F.nll_loss(scores, scores[:, 0].long(), scores.new_full([2], 1000)).backward()
    assert scores.grad[0, 0].eq(scores.new_tensor(-1 / 40000)).all()


@pytest.mark.parametrize("check", [torch.autograd.gradcheck, torch.autograd.gradgradcheck])
def test_first_and_second_derivatives(plain, check):
    plain.gradcheck(
        F.cross_entropy, leaf(noise(2, 4, 3, 2)), labels(2, 3, 2), noise(4).abs(), check=check
    )


def test_an_empty_batch(plain):
    plain.assert_matches_stock(F.cross_entropy, leaf(noise(0, 4, 3, 2)), labels(0, 3, 2))
