"""The patches for torch.compile. Only this file loads inside `import torch`."""

from __future__ import annotations

from types import ModuleType
from typing import Callable

from .._core.patch import Patch
from .._core.undo import Function

_INDUCTOR = "torch._inductor.compile_fx"
_TORCH = "https://github.com/pytorch/pytorch/blob/main/torch/"


def _operators() -> ModuleType:
    from . import operators

    return operators


def _scans() -> ModuleType:
    from . import scans

    return scans


def _flex_attention() -> ModuleType:
    from . import flex_attention

    return flex_attention


def _tuning() -> ModuleType:
    from . import tuning

    return tuning


def _threads() -> ModuleType:
    from . import threads

    return threads


def _in(load: Callable[[], ModuleType]) -> tuple[Function, Function]:
    """A module's `probe` and `apply`. The module is imported only once the compiler has been."""
    return lambda *_: load().probe(), lambda *arguments: load().apply(*arguments)


PATCHES = (
    Patch(
        "compiled_operators",
        "compiled graphs keep the deterministic operators, in place of index_put",
        "torch._dynamo.backends.common",
        *_in(_operators),
        upstream=_TORCH + "_decomp/decompositions.py",
        remove_when="the catalog is empty, and the compiled backward of resizing gathers",
    ),
    Patch(
        "compiled_scans",
        "long compiled cumsum, cumprod and logcumsumexp are deterministic",
        _INDUCTOR,
        *_in(_scans),
        upstream="https://github.com/intel/torch-xpu-ops/issues/4503",
        remove_when="under determinism, Inductor leaves no scan to a kernel that varies",
    ),
    Patch(
        "compiled_flex_attention",
        "compiled flex_attention raises where a captured tensor's gradient would vary",
        _INDUCTOR,
        *_in(_flex_attention),
        upstream=_TORCH + "_inductor/kernel/flex/common.py",
        remove_when="under determinism, Inductor sums that gradient in order, or raises",
    ),
    Patch(
        "compiled_tuning",
        "Inductor makes no choice by timing",
        _INDUCTOR,
        *_in(_tuning),
        upstream=_TORCH + "_inductor/config.py",
        remove_when="Inductor's deterministic mode times nothing, and every supported torch has it",
    ),
    Patch(
        "compiled_threads",
        "Inductor's deterministic mode holds in every thread",
        "torch._inductor.config",
        *_in(_threads),
        upstream="https://github.com/pytorch/pytorch/issues/186537",
        remove_when="that mode follows torch's own switch",
        faulty_since=(2, 11),
    ),
)
