"""A sketch's distances are those of the tensors, however a tensor is laid out or cut up."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.comparing import noise

from xpu_compile_enable.compare import sketching


def sketch_of(tensor, start=0):
    return sketching.in_order([tensor], start)[0]


@pytest.mark.parametrize(
    "error",
    [
        noise(64, 96),
        torch.ones(64, 96),
        torch.eye(64, 96)[:1] * torch.eye(64, 1),
        torch.eye(1, 96).expand(64, -1),
        noise(64, 1) * noise(1, 96, seed=1),
        noise(3, 2**20 + 5),
    ],
    ids=["noise", "constant", "one element", "one column", "outer product", "several periods"],
)
def test_it_estimates_the_length(error):
    assert 0.5 < np.linalg.norm(sketch_of(error).values) / error.norm().item() < 1.5


@given(st.integers(0, 200), st.integers(0, 2**32))
def test_the_parts_of_a_tensor_add_up(cut, start):
    values = noise(200)
    parts = sketch_of(values[:cut], start).plus(sketch_of(values[cut:], start + cut))
    np.testing.assert_allclose(parts.values, sketch_of(values, start).values, atol=1e-5)


@given(st.permutations(range(6)), st.integers(1, 5))
def test_rows_may_come_in_any_order_and_in_any_batches(order, cut):
    rows = noise(6, 5, 7)
    first, second = (sketching.by_rows(x, with_bits=False) for x in rows[order].tensor_split([cut]))
    whole = sketching.by_rows(rows, with_bits=False)
    np.testing.assert_allclose(first.plus(second).values, whole.values, atol=1e-5)
    assert first.plus(second).form == whole.form


def test_the_device_and_the_layout_make_no_difference(gpu):
    values = noise(2, 3, 4, 5, dtype=torch.float32)
    other = sketch_of(values.to(gpu).contiguous(memory_format=torch.channels_last))
    assert other.bits == sketch_of(values).bits != sketch_of(values.flip(0)).bits
    np.testing.assert_allclose(other.values, sketch_of(values).values, atol=1e-5)


def test_what_is_not_finite_is_counted_apart():
    masked = sketch_of(torch.tensor([1.0, -torch.inf, torch.finfo().min, torch.finfo().min]))
    assert (masked.not_finite, masked.has_nan, np.isfinite(masked.values).all()) == (1, False, True)
    assert sketch_of(torch.tensor([torch.nan])).has_nan
