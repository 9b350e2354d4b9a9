"""flex_attention's backward adds up the gradient of a captured tensor with floating-point atomics.

Inductor writes that kernel from a template, whatever the determinism setting. We cannot change its
sum, so we raise torch's usual error, or give its usual warning.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

from .._core import torch_private
from .._core.patch import NotNeeded
from .._core.settings import Settings
from .._core.undo import Function, Undo
from .._core.versions import torch_minor
from . import cache_keys, private

_CALLER = "flex_attention's backward for a tensor that score_mod captures"
_SUM = "flex_lib::zeros_and_scatter"
_SCORE_INDICES = {"b", "h", "m", "n"}  # Inductor's names for the batch, head, query and key


def probe() -> None:
    if torch_minor() < (2, 6):
        raise NotNeeded("this torch gives a captured tensor no gradient")
    private.subgraph_lowering()
    torch_private.require_operator(_SUM)


def apply(module: ModuleType, settings: Settings, undo: Undo) -> None:
    the_sum, name_of = torch_private.find_operator(_SUM), private.input_namer()
    alerts = torch_private.python_alert()

    def may_vary(shape: Any, indices: Any, values: Any) -> bool:
        # With all four indices, each element has one term, and so no order.
        has_one_term = _SCORE_INDICES.issubset(map(name_of, indices))
        return values.get_device().type in settings.devices and not has_one_term

    def lower(original: Function, graph: Any, target: Any, args: Any, kwargs: Any) -> Any:
        if target is the_sum and may_vary(*args, **kwargs):
            getattr(*alerts)(_CALLER)  # it does nothing with determinism off
        return original(graph, target, args, kwargs)

    undo.wrap(*private.subgraph_lowering(), lower)
    cache_keys.mark("flex_attention", settings, undo)
