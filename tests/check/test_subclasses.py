"""Tensors that serve operators themselves, and have no memory of their own."""

import os

import pytest
import torch
from torch.masked import masked_tensor

from xpu_compile_enable.recording.fingerprint import fingerprint
from xpu_compile_enable.testing import assert_repeatable

pytestmark = pytest.mark.filterwarnings("ignore:.*MaskedTensor")


def masked(hidden=1):
    values = torch.arange(4000.0)
    return masked_tensor(values, values > hidden)


def test_their_operators_are_recorded(difference_of, marked_line):
    def scale(run):
        masked() * (2 + run)  # here

    difference = difference_of(scale)
    assert (difference.cause, difference.event.site.line) == ("data", marked_line())
    assert_repeatable(lambda: masked() * 2)


def test_their_fingerprint_is_of_their_values():
    tensor, found = masked(), set()
    for _ in range(9):
        os.urandom(tensor.numel() * 4)  # so that the heap holds something else each time
        found.add(fingerprint(tensor))
    assert found == {fingerprint(masked())} != {fingerprint(masked(hidden=2))}
