"""Puts an operator of ours on torch's dispatcher, in front of the stock kernel.

Our kernels sit below autograd, tracing, fake tensors and torch.func. So graphs and derivatives
stay upstream's, and only real tensors arrive here. `composite.py` has the exception.
"""

from __future__ import annotations

from collections.abc import Collection

from ..._core import torch_private
from ..._core.settings import Settings
from ..._core.undo import Undo
from ...ops.call import Call
from ...ops.family import Composite, Family, Operator
from ...runtime.overloads import forms_of
from ...runtime.plans import unplannable
from . import composite, registration, second_derivative
from .serving import kernel_for, served

__all__ = ["served", "take_over"]


def take_over(
    family: Family, row: Operator, devices: Collection[str], settings: Settings, undo: Undo
) -> None:
    """Serve the operator on each of the devices that is present, and is not served yet."""
    present = [d for d in devices if torch_private.has_kernel("aten::empty_strided", d.upper())]
    new = [device for device in present if (row.name, device) not in undo.armed]
    if not new:
        return
    undo.armed.update((row.name, device) for device in new)
    if isinstance(row, Composite):
        for device in new:
            composite.register(family, row, device, settings, undo)
        return
    forms = forms_of(row.name)
    # All of these are fetched first: an out= form needs the functional form's stock kernel.
    replaceable = {
        (form.name, device): registration.replaceable_kernel(form.name, device)
        for form in forms
        for device in new
    }
    for form in forms:
        kernels = {}
        for device in devices:
            stock, functional = (
                replaceable.get((name, device)) or registration.redispatch_to(name, device)
                for name in (form.name, row.name)
            )
            call = Call(settings.route, unplannable(functional), form.in_place)
            kernels[device] = kernel_for(family, row, form, device, call, stock)
        if all(replaceable[form.name, device] for device in new):
            registration.on_own_keys(form.name, {device: kernels[device] for device in new}, undo)
        elif not row.only_for_speed:
            registration.above_all_devices(form.name, kernels, undo)
    if row.adds_second_derivative:
        for device in new:
            second_derivative.register(family, row, device, settings, undo)
