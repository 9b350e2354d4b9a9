"""Serves a composite operator: one that torch writes in terms of others, above autograd."""

from __future__ import annotations

import threading
from typing import Any

import torch

from ..._core import torch_private
from ..._core.settings import Settings
from ..._core.undo import Undo
from ...ops.call import Call
from ...ops.family import Composite, Family
from ...runtime.overloads import forms_of
from .serving import served


def register(family: Family, row: Composite, device: str, settings: Settings, undo: Undo) -> None:
    # This imports the family's module now: a graph from a cache may name an operator of its own.
    function, form = family.function(row), forms_of(row.name)[0]
    stock = torch_private.composite_kernel(row.name)
    call, no_torch_function = Call(settings.route, stock), torch_private.torch_function_guard()
    # Under a dispatch mode, torch calls the Python kernel that a key was given last. If ours hid
    # another, that is still ours after its removal.
    removed = threading.Event()
    undo.callback(removed.set)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with no_torch_function():
            if torch.are_deterministic_algorithms_enabled() and not removed.is_set():
                result = function(call, *form.inputs(args, kwargs))
                if result is not NotImplemented:
                    served[row.name] += 1
                    return result
            return stock(*args, **kwargs)

    # inference_mode skips the first key.
    for key in (f"Autograd{device.upper()}", device.upper()):
        torch_private.register_kernel(undo, row.name, key, kernel, overridable=True)
