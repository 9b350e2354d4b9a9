"""For route="torchvision": lets XPU take torchvision's compiled pure-Python roi_align.

The "gate" is the condition with which roi_align picks that version. It reads
`(not _has_ops() or deterministic and is_cuda ...) and is_compile_supported(...)`, and lists XPU
only from torchvision 0.22. This patch wraps those two functions and leaves roi_align alone. So
roi_align stays scriptable and an FX leaf, and code that has already imported it is patched too.
"""

from __future__ import annotations

from types import ModuleType

from .._core.patch import Disabled, NotNeeded, Patch, require_names
from .._core.probes import mentions
from .._core.settings import Settings
from .._core.undo import Function, Undo


def _listed_devices(module: ModuleType) -> set[str]:
    return {name for name in ("cuda", "mps", "xpu") if mentions(module.roi_align, f"is_{name}")}


def probe(module: ModuleType, settings: Settings) -> None:
    if settings.route != "torchvision":
        raise Disabled('only for route="torchvision"')
    require_names(module, "roi_align", "_roi_align", "_has_ops", "is_compile_supported")
    if settings.devices <= _listed_devices(module):
        raise NotNeeded("torchvision's own gate lists the selected devices")


def apply(module: ModuleType, settings: Settings, undo: Undo) -> None:
    import torch

    admitted = tuple(settings.devices | _listed_devices(module))
    has_ops = module._has_ops()

    def open_under_determinism(original: Function) -> bool:
        return original() and not torch.are_deterministic_algorithms_enabled()

    def admit_by_device(original: Function, device_type: str) -> bool:
        return (device_type in admitted or not has_ops) and original(device_type)

    # `_has_ops` is not told the device. It lets all through, and `is_compile_supported` chooses.
    undo.wrap(module, "is_compile_supported", admit_by_device)
    undo.wrap(module, "_has_ops", open_under_determinism)


PATCH = Patch(
    name="roi_align_gate",
    why="deterministic roi_align takes torchvision's compiled pure-Python path",
    module="torchvision.ops.roi_align",
    probe=probe,
    apply=apply,
    upstream="https://github.com/pytorch/vision/pull/8931",
    remove_when="torchvision drops its pure-Python roi_align",
)
