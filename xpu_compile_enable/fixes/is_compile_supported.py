"""Up to torch 2.6, Dynamo says that it cannot compile for XPU, although it can."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from .._core.patch import NotNeeded, Patch, only_xpu, require_xpu
from .._core.private_names import find
from .._core.probes import mentions
from .._core.settings import Settings
from .._core.undo import Function, Undo


def probe(utils: ModuleType, settings: Settings) -> None:
    require_xpu(settings)
    find("torch._dynamo.utils:has_triton")
    if mentions(find("torch._dynamo.utils:is_compile_supported"), "xpu"):
        raise NotNeeded("torch's own is_compile_supported knows XPU")


def apply(utils: ModuleType, settings: Settings, undo: Undo) -> None:
    def accept_xpu(original: Function, device_type: Any) -> bool:
        if str(device_type).partition(":")[0] != "xpu":
            return original(device_type)
        # The answer for the CPU says whether Dynamo runs on this Python at all.
        return original("cpu") and utils.has_triton()

    undo.wrap(utils, "is_compile_supported", accept_xpu, copies=True)


PATCH = Patch(
    name="is_compile_supported",
    why="is_compile_supported accepts XPU when Triton is there",
    module="torch._dynamo.utils",
    probe=probe,
    apply=apply,
    serves=only_xpu,
    before=(2, 8),
    upstream="https://github.com/pytorch/pytorch/pull/147541",
    remove_when="torch 2.6 is no longer supported",
)
