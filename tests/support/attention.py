"""Inputs for attention, and torch's math in float64 as the reference."""

import torch
import torch.nn.functional as F
from support.comparing import both_passes, leaf, noise, serves
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

attend = F.scaled_dot_product_attention
attention = serves("scaled_dot_product_attention")
FUSED = "_xpu_compile_enable::attention"


def inputs(
    batch=2, heads=2, queries=19, keys=23, width=16, *, key_heads=None, value_width=None, dtype=None
):
    """A query, a key and a value that want gradients, transposed as a model's projections are."""
    key_heads = key_heads or heads
    sizes = (
        (queries, heads, width),
        (keys, key_heads, width),
        (keys, key_heads, value_width or width),
    )
    return [
        leaf(noise(batch, *size, seed=seed + 2, dtype=dtype or torch.float32).transpose(1, 2))
        for seed, size in enumerate(sizes)
    ]


def by_math(function, *arguments):
    """Both passes, in float64 on the CPU."""

    def widen(tensor):
        return tensor.cpu().double() if tensor.is_floating_point() else tensor.cpu()

    with sdpa_kernel(SDPBackend.MATH):
        return both_passes(function, arguments, widen, arguments[0].dtype)


def relative_error(actual, expected):
    return float((actual.cpu().double() - expected).norm() / expected.norm().clamp_min(1e-3))


def assert_right(results, expected):
    """To within a few roundings. The route "triton" rounds the weights to the inputs' type too."""
    assert len(results) == len(expected)
    for actual, right in zip(results, expected):
        assert actual.shape == right.shape
        roundings = 1.5 if actual.itemsize == 2 else 20
        assert relative_error(actual, right) <= roundings * torch.finfo(results[0].dtype).eps


class Operators(TorchDispatchMode):
    """Lists the calls that reach the dispatcher's backend, as (name, arguments, results)."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        results = operator(*args, **kwargs or {})
        self.calls.append((operator.name(), args, results))
        return results

    @property
    def names(self):
        return {name for name, *_ in self.calls}
