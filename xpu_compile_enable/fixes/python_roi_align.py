"""Under determinism, torchvision swaps roi_align for a slow Python version. This undoes that."""

from __future__ import annotations

from types import ModuleType

from .._core.patch import require_names
from .._core.settings import Settings
from .._core.undo import Function, Undo

MODULE = "torchvision.ops.roi_align"


def skip(module: ModuleType, settings: Settings, undo: Undo) -> None:
    import torch

    from .._core.torch_private import inside_torch_func

    if settings.route == "torchvision":
        return
    require_names(module, "is_compile_supported")
    devices, transforming = tuple(settings.devices), inside_torch_func()

    def unless_selected(original: Function, device_type: str) -> bool:
        # torch.func can differentiate the Python version, but not torchvision's operator.
        needs_python = not torch.compiler.is_compiling() and transforming()
        return (device_type not in devices or needs_python) and original(device_type)

    undo.wrap(module, "is_compile_supported", unless_selected)
