"""In torch 2.16, `bmm` with an inner size of 1 is a Triton kernel on XPU, with no fallback.

Rotary embeddings make such a call, so a machine with no compiler could not run them.
"""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from .._core.patch import Patch, only_xpu, require_xpu
from .._core.private_names import find, place
from .._core.settings import Settings
from .._core.undo import Function, Undo

_MODULE = "torch._native.ops.bmm_outer_product.triton_impl"
_RULE, _KERNEL = f"{_MODULE}:_is_outer_product", f"{_MODULE}:_bmm_outer_product_impl"


def probe(module: ModuleType, settings: Settings) -> None:
    require_xpu(settings)
    find(_RULE)
    find(_KERNEL)


def apply(module: ModuleType, settings: Settings, undo: Undo) -> None:
    import torch

    from ..runtime.errors import CannotBuild, building

    @functools.cache
    def builds(device: torch.device) -> bool:
        ones = torch.ones(1, 1, 1, device=device)
        try:
            with building():
                find(_KERNEL)(ones, ones)
        except CannotBuild:
            return False
        return True

    def takes_the_kernel(original: Function, left: Any, right: Any) -> bool:
        is_outer_product = original(left, right)
        if not (is_outer_product and left.is_xpu):
            return is_outer_product
        # Under determinism, the choice must not depend on what is installed.
        return not torch.are_deterministic_algorithms_enabled() and builds(left.device)

    undo.wrap(*place(_RULE), takes_the_kernel)


PATCH = Patch(
    name="outer_product",
    why="bmm with an inner size of 1 runs on XPU without a compiler",
    module=_MODULE,
    probe=probe,
    apply=apply,
    serves=only_xpu,
    faulty_since=(2, 15),
    upstream="https://github.com/pytorch/pytorch/issues/196977",
    remove_when="torch uses oneDNN's kernel wherever Triton's cannot be built",
)
