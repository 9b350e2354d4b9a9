"""roi_align's stock backward adds with atomics, and torchvision's Python stand-in is slow."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from .._patch import require_names
from .._settings import Settings
from .._undo import Function, Undo
from ._reroute import Reroute, implementation, operator_patch

_BACKWARD = Reroute(
    "torchvision::_roi_align_backward",
    "roi_align.backward",
    python_alert="roi_align_backward_kernel",
)


def _close_python_gate(module: ModuleType, settings: Settings, undo: Undo) -> None:
    """Make the public function call the operator, instead of its pure-Python stand-in."""
    import torch

    from .._torch_private import inside_torch_func

    require_names(module, "is_compile_supported")
    devices, transforming = tuple(settings.devices), inside_torch_func()

    def unless_selected(original: Function, device_type: str) -> bool:
        # torch.func can differentiate the stand-in, but not torchvision's operator.
        keep_open = not torch.compiler.is_compiling() and transforming()
        return (device_type not in devices or keep_open) and original(device_type)

    undo.wrap(module, "is_compile_supported", unless_selected)


def _allow_double_backward(settings: Settings, undo: Undo) -> None:
    """The stand-in can be differentiated twice, but torchvision's operator refuses."""
    import torch

    from .. import _torch_private

    stock = _torch_private.shared_autograd_kernel(_torch_private.find_operator(_BACKWARD.operator))
    seam = _torch_private.dispatch_key("BackendSelect")

    def kernel(own_key: Any, keyset: Any, grad: torch.Tensor, *args: Any) -> torch.Tensor:
        if torch.are_deterministic_algorithms_enabled():
            recording = grad.requires_grad and torch.is_grad_enabled()
            # With no tracer or mode between here and the seam, going down to it only costs time.
            if recording or keyset.remove(own_key).highestPriorityTypeId() == seam:
                return implementation(_BACKWARD.implementation)(grad, *args, route=settings.route)
        return stock(grad, *args)

    for device in settings.devices:
        key = f"Autograd{device.upper()}"
        on_device = functools.partial(kernel, _torch_private.dispatch_key(key))
        _torch_private.register_kernel(undo, _BACKWARD.operator, key, on_device, with_keyset=True)


def _also(module: ModuleType, settings: Settings, undo: Undo) -> None:
    _allow_double_backward(settings, undo)
    if settings.route != "torchvision":
        _close_python_gate(module, settings, undo)


PATCH = operator_patch(
    Reroute("torchvision::roi_align", "roi_align.forward"),
    _BACKWARD,
    also=_also,
    name="roi_align",
    why="roi_align is deterministic, forward and backward",
    module="torchvision.ops.roi_align",
    upstream="https://github.com/intel/torch-xpu-ops/issues/1264",
    remove_when="torchvision's compiled kernels have a deterministic backward",
)
