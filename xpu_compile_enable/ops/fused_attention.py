"""Attention as one operator with a derivative, which compiled graphs and dispatch modes see.

It takes four dimensions, as `primitives/attention/rules.py` describes, and does not check them.
"""

from __future__ import annotations

import functools
import math
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from wrapt import register_post_import_hook

from .._core import torch_private
from .._core.undo import Function
from ..primitives import attention
from ..runtime.memory import unfilled_anywhere
from ..runtime.plans import planned

_NAMESPACE = "_xpu_compile_enable"
_INPUTS = "Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor? draws"
_OPTIONS = "float? scale, bool causal, float dropout, bool heads_inner"

# Defined once and never destroyed, because compiled code may outlive disable().
_library = torch.library.Library(_NAMESPACE, "FRAGMENT")
_TAGS = [torch.Tag.needs_fixed_stride_order]  # or Inductor may choose a layout that we must copy
_library.define(f"attention({_INPUTS}, {_OPTIONS}, str route) -> (Tensor, Tensor)", tags=_TAGS)
_library.define(
    f"attention_backward(Tensor grad, {_INPUTS}, Tensor output, Tensor statistics, {_OPTIONS}, "
    "bool mask_needs_grad, str route) -> (Tensor, Tensor, Tensor, Tensor)",
    tags=_TAGS,
)
_FORWARD = torch_private.find_operator(f"{_NAMESPACE}::attention")
_BACKWARD = torch_private.find_operator(f"{_NAMESPACE}::attention_backward")
_inside_torch_func = torch_private.inside_torch_func()


def needs_every_derivative(*tensors: Tensor | None) -> bool:
    """Whether torch.func or forward mode is at work. They cannot see into our operator."""
    return _inside_torch_func() or any(
        tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None
        for tensor in tensors
    )


def attend(*arguments: Any) -> tuple[Tensor, Tensor]:
    """The output and the statistics. The arguments are the operator's."""
    tensors = arguments[:4]
    if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors):
        return _Attention.apply(*arguments)
    with torch_private.below_autograd():
        return _FORWARD(*arguments)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        with torch_private.below_autograd():
            output, statistics = _FORWARD(*arguments)
        ctx.save_for_backward(*arguments[:5], output, statistics)
        ctx.options = arguments[5:]
        ctx.mark_non_differentiable(statistics)
        ctx.set_materialize_grads(False)
        return output, statistics

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        needed, saved = ctx.needs_input_grad, ctx.saved_tensors
        if grad is None:
            return (None,) * len(needed)
        if torch.is_grad_enabled() or needs_every_derivative(grad):
            wanted = iter(_differentiable_backward(grad, saved[:5], ctx.options, needed))
            return tuple([next(wanted) if is_needed else None for is_needed in needed])
        *options, route = ctx.options
        grads = _BACKWARD(grad, *saved, *options, needed[3], route)
        return (*[g if is_needed else None for g, is_needed in zip(grads, needed)], *[None] * 6)


def _differentiable_backward(
    grad: Tensor, inputs: tuple[Any, ...], options: tuple[Any, ...], needed: tuple[bool, ...]
) -> tuple[Tensor, ...]:
    """For a second derivative. It takes as much memory as torch's math."""
    records = torch.is_grad_enabled()
    with torch.enable_grad(), _guard(grad.device.type)():
        # Views, since one tensor may be the query, the key and the value.
        own = [t.view_as(t) if is_needed else t for t, is_needed in zip(inputs, needed)]
        query, key, value, mask, draws = own
        output = attention.differentiable(query, key, value, mask, draws, _options(query, *options))
        leaves = [tensor for tensor, is_needed in zip(own, needed) if is_needed]
        return torch.autograd.grad(output, leaves, grad, create_graph=records)


def _options(query: Tensor, scale: float | None, *others: Any) -> attention.Options:
    return attention.Options(query.shape[3] ** -0.5 if scale is None else scale, *others[:3])


def _forward(
    query: Tensor, key: Tensor, value: Tensor, mask: Any, draws: Any, *options: Any
) -> tuple[Tensor, Tensor]:
    with _guard(query.device.type)():
        route = options[-1]
        return attention.forward(query, key, value, mask, draws, _options(query, *options), route)


def _backward(grad: Tensor, query: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    key, value, mask, draws, output, statistics, *options, mask_needs_grad, route = arguments
    with _guard(query.device.type)():
        grads = attention.backward(
            grad, query, key, value, mask, draws, output, statistics,
            _options(query, *options), mask_needs_grad, route,
        )  # fmt: skip
    if mask_needs_grad:
        return grads
    return *grads, unfilled_anywhere((0,), grad.dtype, grad.device)  # the schema has four results


@functools.cache
def _guard(device: str) -> Function:
    return torch_private.excluding_dispatch_keys(f"Autocast{device.upper()}")


def _new_result(like: Tensor, width: int, heads_inner: bool) -> Tensor:
    batch, heads, rows, _ = like.shape
    if heads_inner:
        return like.new_empty(batch, rows, heads, width).transpose(1, 2)
    return like.new_empty(batch, heads, rows, width)


def _fake_forward(
    query: Tensor, key: Tensor, value: Tensor, mask: Any, draws: Any, *options: Any
) -> tuple[Tensor, Tensor]:
    dtype = torch.promote_types(query.dtype, torch.float32)
    statistics = query.new_empty(attention.statistics_shape(query, mask), dtype=dtype)
    return _new_result(query, value.shape[3], heads_inner=options[3]), statistics


def _fake_backward(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, mask: Any, *others: Any
) -> tuple[Tensor, ...]:
    *_, heads_inner, mask_needs_grad, _route = others
    grads = [_new_result(tensor, tensor.shape[3], heads_inner) for tensor in (query, key, value)]
    return *grads, mask.new_empty(mask.shape) if mask_needs_grad else grad.new_empty(0)


def _register(name: str, function: Function, fake: Function) -> None:
    @functools.cache
    def on(device: str, route: str) -> Function:
        return planned(function, f"{_NAMESPACE}::{name}", device, route, _guard(device))

    no_torch_function = torch_private.torch_function_guard()

    def kernel(first: Tensor, *arguments: Any) -> Any:
        with no_torch_function():
            return on(first.device.type, arguments[-1])(first, *arguments)

    _library.impl(name, torch_private.hidden_from_dynamo(kernel), "CompositeExplicitAutograd")
    torch.library.register_fake(f"{_NAMESPACE}::{name}", fake, lib=_library)


def _add_flop_formulas(flop_counter: ModuleType) -> None:
    """torch's counter gives an unknown operator zero. These are the counts of its own kernels."""

    def forward(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
        return 2 * math.prod(query[:3]) * key[2] * (key[3] + value[3])

    def backward(_grad: Any, query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
        return 2 * math.prod(query[:3]) * key[2] * (3 * key[3] + 2 * value[3])

    flop_counter.register_flop_formula(_FORWARD.overloadpacket)(forward)
    flop_counter.register_flop_formula(_BACKWARD.overloadpacket)(backward)


_register("attention", _forward, _fake_forward)
_register("attention_backward", _backward, _fake_backward)
_library.impl("attention", torch_private.hidden_from_dynamo(attend), "Autograd")
register_post_import_hook(_add_flop_formulas, "torch.utils.flop_counter")  # it would load Triton
