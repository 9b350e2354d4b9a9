"""Serves a backward operator on the autograd key, so that our function can be differentiated.

This is for operators whose stock autograd kernel refuses a second derivative.
"""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch import Tensor

from ..._core import torch_private
from ..._core.settings import Settings
from ..._core.undo import Undo
from ...ops.call import Call
from ...ops.family import Family, Operator
from ...runtime.plans import planned, unplannable
from .registration import ALL_DEVICES
from .serving import served


def register(family: Family, row: Operator, device: str, settings: Settings, undo: Undo) -> None:
    stock = torch_private.shared_autograd_kernel(torch_private.find_operator(row.name))
    call, key = Call(settings.route, unplannable(stock)), f"Autograd{device.upper()}"
    own_key, our_lower_key = map(torch_private.dispatch_key, (key, ALL_DEVICES))
    without, next_key = torch_private.key_remover(), torch_private.next_key_finder()

    def serve(*inputs: Any) -> Any:
        return family.function(row)(call, *inputs)

    by_plan = planned(serve, f"{row.name} {key}", device, call.route, contextlib.nullcontext)

    def kernel(keyset: Any, grad: Tensor, *args: Any) -> Any:
        if torch.are_deterministic_algorithms_enabled():
            recording = grad.requires_grad and torch.is_grad_enabled()
            # If our kernel below autograd would get the call next anyway, serve the call here.
            # Otherwise a tracer or a mode lies in between, and must see the operator.
            if recording or next_key(without(keyset, own_key)) == our_lower_key:
                served[row.name] += 1
                return (serve if torch.is_grad_enabled() else by_plan)(grad, *args)
        return stock(grad, *args)

    torch_private.register_kernel(undo, row.name, key, kernel, with_keyset=True)
