"""Fill in `torch.xpu`, whose native half is missing from a build of torch without XPU support."""

from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from . import memory_statistics, streams
from .rebind import rebind

_LIMIT = "The simulated XPU has no {}. This is a limit of the simulator."


@dataclass(frozen=True)
class _DeviceProperties:
    name: str = "Simulated XPU"
    platform_name: str = "Simulated"
    vendor: str = "xpu_compile_enable"
    type: str = "gpu"
    driver_version: str = "0"
    version: str = "0"
    device_id: int = 0x56A0  # an Arc A770's
    sub_group_sizes: tuple[int, ...] = (8, 16, 32)
    total_memory: int = memory_statistics.TOTAL_MEMORY
    has_fp16: bool = True
    has_fp64: bool = True
    has_atomic64: bool = True
    has_bfloat16_conversions: bool = True
    has_subgroup_matrix_multiply_accumulate: bool = False


def _select_device(index: int) -> int:
    if index > 0:
        raise RuntimeError(f"The simulated XPU has one device, xpu:0, but got xpu:{index}")
    return 0


def _synchronize(device: int) -> None:
    """There is nothing to wait for: every call on the simulated XPU is synchronous."""


def _missing_native_function(name: str) -> NoReturn:
    if name.startswith("_xpu_"):
        raise AttributeError(_LIMIT.format(f"torch._C.{name}"))
    raise AttributeError(f"module 'torch._C' has no attribute '{name}'")


def _refuse_class(cls: type, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(_LIMIT.format(f"torch.xpu.{cls.__name__}"))


def install() -> None:
    generator = torch.ops._simulated_xpu.default_generator()
    generator.manual_seed(torch.initial_seed())  # An earlier torch.manual_seed() counts.

    # Dynamo may already hold references to the public functions, so where possible we leave those
    # in place, and supply the private functions that they call.
    vars(torch._C).update(
        _xpu_getDevice=lambda: 0,
        _xpu_setDevice=_select_device,
        _xpu_synchronize=_synchronize,
        _xpu_getArchFlags=lambda: None,
        __getattr__=_missing_native_function,
    )
    vars(torch.xpu).update(
        _initialized=True,
        _exchange_device=_select_device,
        _maybe_exchange_device=_select_device,
        _get_device_properties=lambda index: _DeviceProperties(),
        default_generators=(generator,),
    )
    rebind(torch.xpu, "is_available", lambda: True)
    rebind(torch.xpu, "device_count", lambda: 1)
    memory_statistics.install()
    streams.install()
    for name in {"XPUGraph", "MemPool"}.intersection(vars(torch.xpu)):
        getattr(torch.xpu, name).__new__ = _refuse_class
    if hasattr(torch.xpu, "is_current_stream_capturing"):  # Optimizers ask at every step.
        rebind(torch.xpu, "is_current_stream_capturing", lambda: False)
    # The simulator has taken CUDA's place as the process's accelerator.
    vars(torch.cuda).update(is_available=lambda: False, device_count=lambda: 0)
