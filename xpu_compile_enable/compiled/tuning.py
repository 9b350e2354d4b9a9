"""Stops Inductor from timing several forms of a kernel, since the forms round differently.

Inductor has a deterministic mode from torch 2.10, but still times pointwise kernels in it.
"""

from __future__ import annotations

import operator
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from .._core.settings import Settings
from .._core.undo import Function, Undo
from . import private

# The options that choose by timing. They are in Inductor's cache keys, so we add no key of our own.
_BY_TIMING = (
    "autotune_local_cache",  # the winners of earlier runs
    "autotune_remote_cache",
    "benchmark_combo_kernel",
    "benchmark_fusion",
    "coordinate_descent_tuning",
    "dynamic_scale_rblock",
    "max_autotune",
    "max_autotune_gemm",
    "max_autotune_pointwise",
    "max_autotune_reduction",
    "shape_padding",
    "triton.autotune_pointwise",
    "triton.multi_kernel",
)
# Inductor offers blocks from 4 to 2,048 terms. Each extreme is slow on one layout of the input.
_REDUCTION_BLOCK = 512


def probe() -> None:
    private.inductor_config()
    private.inductor_entry()
    private.kernel_tuner()


def apply(module: ModuleType, settings: Settings, undo: Undo) -> None:
    def compile_untimed(original: Function, graph: Any, inputs: Any, *args: Any, **kw: Any) -> Any:
        devices = {value.device.type for value in inputs if isinstance(value, Tensor)}
        if torch.are_deterministic_algorithms_enabled() and devices & settings.devices:
            asked = kw.get("config_patches") or {}
            # Inductor applies `config_patches` and calls this wrapper again. Then `ours` is empty.
            ours = {name: False for name in _BY_TIMING if asked.get(name) or _is_on(name)}
            if not getattr(private.inductor_config(), "deterministic", True):
                ours["deterministic"] = True  # `set_deterministic_debug_mode` leaves it off
            if ours:
                kw["config_patches"] = {**asked, **ours}
        return original(graph, inputs, *args, **kw)

    def choose_by_rule(original: Function, kernel: Any, *args: Any, **kwargs: Any) -> None:
        deterministic = kernel.inductor_meta.get("are_deterministic_algorithms_enabled")
        ours = kernel.device_props.type in settings.devices and not kernel.custom_kernel
        if deterministic and ours:
            kernel.launchers = [min(kernel.launchers, key=_distance_from_our_block)]
        else:
            original(kernel, *args, **kwargs)

    undo.wrap(*private.inductor_entry(), compile_untimed)
    undo.wrap(*private.kernel_tuner(), choose_by_rule)


def _is_on(option: str) -> bool:
    try:
        value = operator.attrgetter(option)(private.inductor_config())
    except AttributeError:  # this torch is older than the option
        return False
    return value is None or bool(value)  # None leaves it to the environment


def _distance_from_our_block(launcher: Any) -> int:
    blocks = launcher.config.kwargs
    return abs(blocks.get("R0_BLOCK", blocks.get("RBLOCK", 0)) - _REDUCTION_BLOCK)
