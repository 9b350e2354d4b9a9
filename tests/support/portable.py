"""What the tests of the portable mode share."""

import contextlib

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from xpu_compile_enable.portable import kernels
from xpu_compile_enable.portable.suspension import suspended as stock

__all__ = ["assert_same_bits", "both_passes", "relative_error", "rows_that_serve", "stock"]

_PATTERN = torch.tensor([-0.5, 0.75, 0.25, -0.25, 1, 0.5, 0])
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(tensor):
    """As integers. All NaN count as one, since devices give them different signs."""
    tensor = tensor.detach().cpu()
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    if tensor.is_floating_point():
        tensor = tensor.masked_fill(tensor.isnan(), torch.nan).view(_INTEGERS[tensor.itemsize])
    return tensor


def assert_same_bits(actual, expected):
    actual, expected = tree_leaves(actual), tree_leaves(expected)
    assert [each.dtype for each in actual] == [each.dtype for each in expected]
    with stock():
        for one, other in zip(actual, expected):
            if not torch.equal(bits(one), bits(other)):
                torch.testing.assert_close(one.cpu(), other.cpu(), rtol=0, atol=0, equal_nan=True)
                raise AssertionError("a zero has another sign")


def relative_error(actual, exact):
    with stock():
        return float((actual.detach().cpu().double() - exact).norm() / exact.norm())


def both_passes(function, *args, place=torch.clone, **kwargs):
    """The outputs and the gradients, on the CPU. `place` copies each tensor that is given."""
    args, kwargs = tree_map_only(
        torch.Tensor, lambda x: place(x.detach()).requires_grad_(x.requires_grad), (args, kwargs)
    )
    outputs = [x for x in tree_leaves(function(*args, **kwargs)) if torch.is_tensor(x)]
    leaves = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x) and x.requires_grad]
    roots = [x for x in outputs if x.requires_grad and x.is_floating_point()]
    if roots and leaves:
        incoming = [_PATTERN[torch.arange(x.numel()) % 7].view(x.shape).to(x) for x in roots]
        outputs += torch.autograd.grad(roots, leaves, incoming, allow_unused=True)
    return [x.detach().cpu() for x in outputs if x is not None]


@contextlib.contextmanager
def rows_that_serve():
    """Gives the set of the overloads that a row of ours serves meanwhile."""
    names, call = set(), kernels.Call

    def noting(form, *rest):
        names.add(form.name.removeprefix("aten::"))
        return call(form, *rest)

    kernels.Call = noting
    try:
        yield names
    finally:
        kernels.Call = call
