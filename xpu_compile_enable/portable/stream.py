"""Random numbers that depend only on a key and on an element's place.

Each draw takes one key from torch's CPU generator, whatever its device. So seeding, saving and
restoring that generator work as usual.
"""

from __future__ import annotations

import math
import zlib
from typing import Callable

import torch
from torch import Tensor

# SplitMix64's constants, as signed numbers.
_STEP, _FIRST, _SECOND = -0x61C8864680B583EB, -0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15
_PIECE_ON_CPU, _PIECE_ON_GPU = 2**16, 2**23  # one fits in a cache, and the other bounds the memory

_draws_before: dict[int, int] = {}  # by a checksum of a GPU generator's state


def next_key(generator: torch.Generator) -> int:
    """Take a key from a generator of the CPU."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


def key_for_gpu(generator: torch.Generator, earlier_state: Tensor) -> int:
    """The key that a CPU generator with the same seed would give. This one has just drawn."""
    place = _draws_before.get(_checksum(earlier_state), 0)
    _draws_before[_checksum(generator.get_state())] = place + 1
    twin = torch.Generator("cpu").manual_seed(generator.initial_seed())
    return int(torch.empty(place + 1, dtype=torch.int64, device="cpu").random_(generator=twin)[-1])


def fill(target: Tensor, key: int, from_words: Callable[[Tensor], Tensor]) -> Tensor:
    """Give each element a value from its own random 64-bit word. Strides make no difference."""
    values = torch.empty(target.numel(), dtype=target.dtype, device=target.device)
    size = _PIECE_ON_CPU if target.is_cpu else _PIECE_ON_GPU
    for start in range(0, len(values), size):
        piece = values[start : start + size]
        piece.copy_(from_words(words(key, start, len(piece), target.device)))
    return target.copy_(values.view(target.shape))


def words(key: int, start: int, count: int, device: torch.device) -> Tensor:
    state = torch.arange(start + 1, start + count + 1, device=device).mul_(_STEP).add_(key)
    state = state.bitwise_xor_(bits(state, 30, 34)).mul_(_FIRST)
    state = state.bitwise_xor_(bits(state, 27, 37)).mul_(_SECOND)
    return state.bitwise_xor_(bits(state, 31, 33))


def bits(words: Tensor, lowest: int, count: int) -> Tensor:
    return (words >> lowest).bitwise_and_(2**count - 1)


def uniform(words: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """From 0 up to 1, in float32 unless float64 is asked for. Both have the same leading digits."""
    count, dtype = (53, dtype) if dtype == torch.float64 else (24, torch.float32)
    return bits(words, 64 - count, count).to(dtype).mul_(2.0**-count)


def normal(words: Tensor) -> Tensor:
    """By the method of Box and Muller. Its last bits are those of the device's `log` and `cos`."""
    radius = (1 - uniform(words)).log_().mul_(-2).sqrt_()
    return radius.mul_(uniform(words << 24).mul_(2 * math.pi).cos_())


def _checksum(state: Tensor) -> int:
    return zlib.crc32(bytes(state.tolist()))
