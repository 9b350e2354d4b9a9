"""The stock backward of smooth resizing adds with atomics, and torch's own detour is slow."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from .._settings import Settings
from .._undo import Function, Undo
from ._reroute import Reroute, operator_patch

# The decompositions that F.interpolate calls under determinism, and the native function that each
# stands in for, by the input's number of dimensions.
_DETOURS = {
    "_upsample_linear_vec": {4: "upsample_bilinear2d", 5: "upsample_trilinear3d"},
    "upsample_bicubic2d_vec": {4: "upsample_bicubic2d"},
}


def _close_detours(decompositions: ModuleType, settings: Settings, undo: Undo) -> None:
    import torch

    from .._torch_private import native_resize

    def close(detour: str, names: dict[int, str]) -> None:
        natives = {rank: native_resize(name) for rank, name in names.items()}

        def go_straight(original: Function, input: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            ours = input.device.type in settings.devices and input.dim() in natives
            ours = ours and input.is_floating_point()  # only the detour takes integers
            if ours and not kwargs and torch.are_deterministic_algorithms_enabled():
                return natives[input.dim()](input, *args)
            return original(input, *args, **kwargs)

        undo.wrap(decompositions, detour, go_straight)

    for detour, names in _DETOURS.items():
        if hasattr(decompositions, detour):
            close(detour, names)


PATCH = operator_patch(
    Reroute("aten::upsample_linear1d_backward", "resize.linear_backward", stock_alerts=True),
    Reroute("aten::upsample_bilinear2d_backward", "resize.linear_backward", stock_alerts=True),
    Reroute("aten::upsample_trilinear3d_backward", "resize.linear_backward", stock_alerts=True),
    Reroute("aten::upsample_bicubic2d_backward", "resize.cubic_backward", stock_alerts=True),
    Reroute(
        "aten::_upsample_bilinear2d_aa_backward",
        "resize.antialiased_linear_backward",
        stock_alerts=True,
    ),
    Reroute(
        "aten::_upsample_bicubic2d_aa_backward",
        "resize.antialiased_cubic_backward",
        stock_alerts=True,
    ),
    also=_close_detours,
    name="interpolate",
    why="linear, cubic and antialiased resizing have a fast deterministic backward",
    module="torch._decomp.decompositions",
    upstream="https://github.com/pytorch/pytorch/issues/50198",
    remove_when="the stock backward is deterministic on XPU and CUDA",
)
