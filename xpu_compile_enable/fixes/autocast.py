"""Under autocast, torchvision computes its operators in float32 on CUDA, but not all on XPU."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from .._core.patch import NotNeeded, Patch, only_xpu, require_xpu
from .._core.probes import mentions
from .._core.settings import Settings
from .._core.undo import Function, Undo

_KEY = "AutocastXPU"
_OPERATORS = ("nms", "roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d")


def _operators_without_a_rule() -> list[str]:
    from .._core.torch_private import has_kernel

    names = (f"torchvision::{name}" for name in _OPERATORS)
    return [name for name in names if not has_kernel(name, _KEY)]


def _python_path_lacks_a_rule(roi_align: ModuleType) -> bool:
    """The pure-Python roi_align casts its inputs in `maybe_cast`, which may know only CUDA."""
    maybe_cast = getattr(roi_align, "maybe_cast", None)
    return bool(maybe_cast and mentions(maybe_cast, "is_cuda") and not mentions(maybe_cast, "xpu"))


def probe(roi_align: ModuleType, settings: Settings) -> None:
    from .._core.torch_private import find_operator

    require_xpu(settings)
    for name in _OPERATORS:
        find_operator(f"torchvision::{name}")
    if not _operators_without_a_rule() and not _python_path_lacks_a_rule(roi_align):
        raise NotNeeded("all of torchvision's operators have an autocast rule for XPU")


def apply(roi_align: ModuleType, settings: Settings, undo: Undo) -> None:
    import torch

    from .._core import torch_private

    without_autocast = torch_private.excluding_dispatch_keys(_KEY)

    def to_float32(value: Any) -> Any:
        floating = isinstance(value, torch.Tensor) and value.is_floating_point()
        return value.float() if floating and value.dtype != torch.float64 else value

    def cuda_rule(name: str) -> Function:
        operator = torch_private.find_operator(name)

        def kernel(input: torch.Tensor, *args: Any) -> Any:
            with without_autocast():
                result = operator(to_float32(input), *map(to_float32, args))
            if name == "torchvision::nms":
                return result
            # As on CUDA, the indices are cast too. torchvision's public functions discard them.
            if isinstance(result, tuple):
                return tuple(part.to(input.dtype) for part in result)
            return result.to(input.dtype)

        return kernel

    def also_on_xpu(original: Function, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.device.type == "xpu" and torch.is_autocast_enabled("xpu"):
            return to_float32(tensor)
        return original(tensor)

    for name in _operators_without_a_rule():
        # intel-extension-for-pytorch brings rules of its own, and may be imported later.
        torch_private.register_kernel(undo, name, _KEY, cuda_rule(name), overridable=True)
    if _python_path_lacks_a_rule(roi_align):
        undo.wrap(roi_align, "maybe_cast", also_on_xpu)


PATCH = Patch(
    name="autocast",
    why="under XPU autocast, torchvision's operators compute in float32, as on CUDA",
    module="torchvision.ops.roi_align",
    probe=probe,
    apply=apply,
    serves=only_xpu,
    upstream="https://github.com/pytorch/vision/pull/8541",
    remove_when="torchvision has an XPU autocast rule for each operator and its Python roi_align",
)
