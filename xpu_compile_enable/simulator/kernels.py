"""Give the simulated XPU the CPU's kernel for each operator that Intel's backend has too."""

import torch

from . import attention, gpu_variants, intel
from .facts import schema_of, torch_is_at_least

# Operators with no CPU kernel. Their generic kernel picks a backend by the tensors' device, so it
# has to be given CPU tensors too.
_DEVICE_SWITCHES = (
    "aten::copy_",
    "aten::convolution",
    "aten::_convolution",
    "aten::convolution_backward",
    "aten::ldexp.Tensor",
    "aten::ldexp.out",
    "aten::ldexp_",
)

# CPU kernels that only call other operators. On xpu tensors they reach the device's random
# generator and its sparse kernels, as Intel's do.
_DELEGATING = ("aten::native_dropout", "aten::_embedding_bag_backward")

# Operators that take CPU and xpu tensors in one call.
_MIXING_DEVICES = ("aten::copy_", "aten::copy_sparse_to_sparse_")


def install() -> None:
    generic = _aten_operators_with_kernel("CompositeExplicitAutograd")
    for name in {*_aten_operators_with_kernel("CPU"), *set(_DEVICE_SWITCHES).intersection(generic)}:
        if name not in gpu_variants.KERNELS:
            _add_kernel(name)
    gpu_variants.install()
    attention.install()
    for name in _aten_operators_with_kernel("SparseCPU"):
        if torch_is_at_least(
            intel.SPARSE_KERNELS_SINCE.get(name, intel.OTHER_SPARSE_KERNELS_SINCE)
        ):
            _add_kernel(name, sparse=True)
    for arrival in intel.ARRIVALS:
        for name in arrival.names:
            if name.startswith("torchvision::"):
                _add_kernel(name, lazy=True)
    torch.ops._simulated_xpu.add_fallback()


def _aten_operators_with_kernel(key: str) -> list[str]:
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    return [name for name in names if name.startswith("aten::")]


def _add_kernel(name: str, *, sparse: bool = False, lazy: bool = False) -> None:
    """A `lazy` kernel is registered at the first call that needs one, as Intel's are."""
    arrival = intel.arrival_of(name)
    if arrival and arrival.is_missing:
        return
    faults = [] if sparse else intel.faults_of(name)
    torch.ops._simulated_xpu.add_kernel(
        name,
        [
            [fault.when.name, fault.alert_for(name), fault.race.name, fault.races_when.name]
            for fault in faults
        ],
        lazy=lazy,
        sparse=sparse,
        shares_cpu_code=not lazy and (name in _DELEGATING or _is_view(name)),
        mixes_devices=name in _MIXING_DEVICES,
        widens=not arrival or (arrival.has_kernel and torch_is_at_least(arrival.bfloat16)),
    )


def _is_view(name: str) -> bool:
    aliases = (result.alias_info for result in schema_of(name).returns)
    return any(alias is not None and not alias.is_write for alias in aliases)
