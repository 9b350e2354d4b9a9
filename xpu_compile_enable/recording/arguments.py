"""An operator's arguments and results, taken apart into what a record keeps of them."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .._engine import ledger
from .fingerprint import fingerprint
from .operators import Traits

_PRINTABLE = (bool, int, float, complex, str, torch.dtype, torch.device)


def split(values: Iterable[Any]) -> tuple[list[Tensor], list[Any]]:
    """The tensors, and the plain values. Anything else has no text that two runs would share."""
    tensors: list[Tensor] = []
    plain: list[Any] = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, _PRINTABLE):
            plain.append(value)
        elif isinstance(value, (list, tuple)):
            inner_tensors, inner_plain = split(value)
            tensors += inner_tensors
            if inner_plain:
                plain.append(inner_plain)
    return tensors, plain


def written(operator: Traits, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    return _tensors_at(operator.written, args, kwargs)


def overwritten(operator: Traits, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    return _tensors_at(operator.overwritten, args, kwargs)


def _tensors_at(places: Iterable[tuple[int, str]], args: Any, kwargs: Any) -> list[Tensor]:
    return split(args[at] if at < len(args) else kwargs.get(name) for at, name in places)[0]


def unwrapped(tensor: Tensor) -> list[Tensor]:
    """The plain tensors within a wrapper such as DTensor."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return [tensor]
    inner, _ = split(getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    return [part for each in inner for part in unwrapped(each)]


def is_still_copying(
    operator: Traits, values: Iterable[Any], tensors: list[Tensor], results: list[Tensor]
) -> bool:
    """Whether this is a copy to the CPU that does not block, so that its result comes later."""
    return (
        operator.name in ("aten::copy_", "aten::_to_copy")
        and results[0].is_cpu
        and not tensors[-1].is_cpu
        and any(value is True for value in values)  # non_blocking
    )


def shapes(tensors: list[Tensor]) -> str:
    return "; ".join([_shape(t.dtype, None if t.is_nested else t.shape, t.device) for t in tensors])


@functools.lru_cache(maxsize=4096)
def _shape(dtype: torch.dtype, shape: torch.Size | None, device: torch.device) -> str:
    sizes = "[nested]" if shape is None else list(shape)
    return f"{str(dtype).removeprefix('torch.')}{sizes} on {device}"


def checksum(plain: Any) -> int:
    return zlib.crc32(repr(plain).encode())


def generator_of(values: Iterable[Any], tensors: list[Tensor]) -> torch.Generator | None:
    """The generator that a random operator with these arguments draws from."""
    device = tensors[0].device if tensors else torch.device("cpu")
    for value in values:
        if isinstance(value, torch.Generator):
            return value
        if isinstance(value, torch.device):
            device = value
    return default_generator(device)


def default_generator(device: torch.device) -> torch.Generator | None:
    if device.type == "cpu" or ledger.is_portable():
        return torch.default_generator
    gpu: Any = getattr(torch, device.type, None)  # "meta" has no generator
    if not hasattr(gpu, "default_generators"):
        return None
    gpu.init()
    return gpu.default_generators[gpu.current_device() if device.index is None else device.index]


def state_of(generator: torch.Generator | None) -> int:
    return int(fingerprint(generator.get_state())) if generator else 0
