"""Faults of the kinds that real kernels have had, planted in a device's kernels or in Inductor.

`benchmarks/audit.py` measures by how much `audit` finds them, and the tests that it does.
"""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
_calls = itertools.count()


# torch 2.4 cannot infer a schema from annotations that are strings.
@torch.library.custom_op("planted::race", mutates_args=(), schema="(Tensor values) -> Tensor")
def _race(values: Tensor) -> Tensor:
    """At every other call, the last bit of one element differs."""
    result = values.clone(memory_format=torch.contiguous_format)
    word = {2: torch.int16, 4: torch.int32}[result.element_size()]
    result.view(word).view(-1)[0] ^= next(_calls) % 2
    return result


_race.register_fake(lambda values: values.new_empty(values.shape))


# Each faulty kernel is written with `call(operator, ...)`, so that Inductor can lower it too.


def _last_row(call: Any, values: Any) -> Any:
    """The last row is the one before it, as after a loop that stops one short."""
    right = call(aten.sin.default, call(aten.add.Tensor, values, torch.pi / 2))
    return call(aten.select_scatter.default, right, call(aten.select.int, right, 0, -2), 0, -1)


def _layout(call: Any, values: Any) -> Any:
    """It takes a square matrix's strides the wrong way round."""
    turned = call(aten.permute.default, values, [1, 0])
    grown = call(aten.exp.default, turned)
    halves = call(aten.sub.Tensor, grown, call(aten.reciprocal.default, grown))
    return call(aten.mul.Tensor, halves, 0.5)


def _half_sum(call: Any, values: Any, dims: Any, keepdim: bool = False, **_: Any) -> Any:
    """Its partial sums are cut to float16's eleven bits."""
    total = None
    for piece in call(aten.split.Tensor, values, 32, dims[0]):
        partial = call(torch.ops.prims.sum.default, piece, [dims[0] % 2])
        total = partial if total is None else call(aten.add.Tensor, total, partial)
        # Veltkamp's splitting, since the compiler would remove a cast to float16 and back. The
        # product is exact, so a fused multiply-add cannot undo the splitting either.
        scaled = call(aten.add.Tensor, call(aten.mul.Tensor, total, 2.0**13), total)
        total = call(aten.sub.Tensor, scaled, call(aten.sub.Tensor, scaled, total))
    return total


def _nan(call: Any, values: Any) -> Any:
    """The textbook formula for tanh, which gives infinity over infinity from 45 up."""
    grown = call(aten.exp.default, call(aten.mul.Tensor, values, 2))
    above, below = (call(aten.add.Tensor, grown, one) for one in (-1, 1))
    return call(aten.div.Tensor, above, below)


def _racing(call: Any, values: Any) -> Any:
    right = call(aten.sub.Tensor, call(aten.exp.default, values), 1)
    return call(torch.ops.planted.race.default, right)


class Fault(NamedTuple):
    operator: Any
    kernel: Callable[..., Any]
    kind: str = "wrong"


FAULTS = {
    "a wrong last row": Fault(aten.cos.default, _last_row),
    "a wrong layout": Fault(aten.sinh.default, _layout),
    "a sum in half precision": Fault(aten.sum.dim_IntList, _half_sum),
    "NaN for some inputs": Fault(aten.tanh.default, _nan),
    "a race in the last bit": Fault(aten.expm1.default, _racing, "varies"),
}


def layers(values: Tensor) -> Tensor:
    """Each fault has its line here. `values` is a square matrix."""
    rows = torch.cos(values)  # a wrong last row
    bent = torch.sinh(values)  # a wrong layout
    sums = torch.sum(values.abs(), [1])  # a sum in half precision
    squashed = torch.tanh(values * 20)  # NaN for some inputs
    grown = torch.expm1(values.abs() + 1)  # a race in the last bit
    return torch.cat([2 * rows, 2 * bent, 2 * sums[None], 2 * squashed, 2 * grown])


@contextlib.contextmanager
def in_kernel(operator: Any, kernel: Callable[..., Any], device: str) -> Iterator[None]:
    """Put `kernel` in the place of the device's."""
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is being replaced
        library.impl(operator, kernel, device.upper())
    try:
        yield
    finally:
        library._destroy()


def spoiled(
    operator: Any, device: str, spoil: Callable[[Any], object]
) -> contextlib.AbstractContextManager[None]:
    """The device's kernel gives the CPU's result, after `spoil` has changed that in place."""

    def kernel(*args: Any, **kwargs: Any) -> Any:
        result = operator(*tree_map_only(Tensor, Tensor.cpu, args), **kwargs)
        spoil(result)
        return tree_map_only(Tensor, lambda tensor: tensor.to(device), result)

    return in_kernel(operator, kernel, device)


def on_device(fault: Fault, device: str) -> contextlib.AbstractContextManager[None]:
    def call(operator: Any, *args: Any) -> Any:
        if operator is torch.ops.prims.sum.default:  # which would call the faulty kernel again
            return torch.nansum(*args)
        return operator(*args)

    return in_kernel(fault.operator, lambda *a, **k: fault.kernel(call, *a, **k), device)


@contextlib.contextmanager
def without_graph_caches() -> Iterator[None]:
    """As the command arranges. A cache would also keep a planted fault for later runs."""
    from torch._functorch import config as autograd_config
    from torch._inductor import config

    has_own_cache = hasattr(autograd_config, "enable_autograd_cache")  # from torch 2.5
    autograd_off = {"enable_autograd_cache": False} if has_own_cache else {}
    with config.patch(fx_graph_cache=False), autograd_config.patch(autograd_off):
        yield


def in_inductor(fault: Fault) -> contextlib.AbstractContextManager[Any]:
    """Put the faulty kernel in the place of the operator's lowering."""
    from torch._inductor import lowering

    if torch.ops.planted.race.default not in lowering.lowerings:
        lowering.make_fallback(torch.ops.planted.race.default)

    def call(operator: Any, *args: Any) -> Any:
        return lowering.lowerings[operator](*args)

    faulty = {fault.operator: lambda *a, **k: fault.kernel(call, *a, **k)}
    return mock.patch.dict(lowering.lowerings, faulty)
