"""Random numbers that depend only on a key and on an element's place.

Each draw takes one key from torch's CPU generator, whatever its device. So seeding, saving and
restoring that generator work as usual.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Callable, NamedTuple

import torch
from torch import Tensor

from ..runtime.memory import unfilled_anywhere
from ..runtime.routes import Primitive, is_capturing
from ..runtime.tensors import MOST_ELEMENTS, slices
from .refusing import NoPortableForm
from .routes import route_for
from .suspension import suspended

# SplitMix64's constants, as signed numbers.
STEP, FIRST, SECOND = -0x61C8864680B583EB, -0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15
_PIECE_ON_CPU, _PIECE_ON_GPU = 2**16, 2**23  # one fits in a cache, and the other bounds the memory
_MOST_TWINS = 256
_OFFSET_PER_DRAW = 4  # a GPU generator's offset must be a multiple of this

_twins: dict[tuple[int, int], torch.Generator] = {}  # by the seed, and the keys that each has given


def next_key(generator: torch.Generator) -> int:
    """Take a key from a generator. Those of all devices give the same keys from the same seed."""
    if generator.device.type == "cpu":
        return _last_of(1, generator)
    try:
        seed, place = generator.initial_seed(), generator.get_offset() // _OFFSET_PER_DRAW
    except NotImplementedError:  # the simulated XPU has no offsets, but the CPU's kind of state
        twin = torch.Generator("cpu").set_state(generator.get_state())
        key = _last_of(1, twin)
        generator.set_state(twin.get_state())
        return key
    known = _twins.pop((seed, place), None)
    twin = _twins[seed, place + 1] = known or torch.Generator("cpu").manual_seed(seed)
    if len(_twins) > _MOST_TWINS:
        del _twins[next(iter(_twins))]
    generator.set_offset((place + 1) * _OFFSET_PER_DRAW)
    return _last_of(1 if known else place + 1, twin)


def _last_of(count: int, generator: torch.Generator) -> int:
    with suspended():
        keys = torch.empty(count, dtype=torch.int64, device="cpu").random_(generator=generator)
    return int(keys[-1])


def require_fresh_keys(device: torch.device) -> None:
    """A captured graph would keep its key, and draw the same numbers at each replay."""
    if is_capturing(device):
        raise NoPortableForm("while a graph is captured")


def fill(target: Tensor, key: int, from_words: Callable[[Tensor], Tensor]) -> Tensor:
    """Give each element a value from its own random 64-bit word. Strides make no difference."""
    values = torch.empty(target.numel(), dtype=target.dtype, device=target.device)
    size = _PIECE_ON_CPU if target.is_cpu else _PIECE_ON_GPU
    for start in range(0, len(values), size):
        piece = values[start : start + size]
        piece.copy_(from_words(words(key, start, len(piece), target.device)))
    return target.copy_(values.view(target.shape))


def words(key: int, start: int, count: int, device: torch.device) -> Tensor:
    return words_at(key, torch.arange(start, start + count, device=device))


def words_at(key: int, places: Tensor) -> Tensor:
    state = (places + 1).mul_(STEP).add_(key)
    state = state.bitwise_xor_(bits(state, 30, 34)).mul_(FIRST)
    state = state.bitwise_xor_(bits(state, 27, 37)).mul_(SECOND)
    return state.bitwise_xor_(bits(state, 31, 33))


def bits(words: Tensor, lowest: int, count: int) -> Tensor:
    return (words >> lowest).bitwise_and_(2**count - 1)


def uniform(words: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """From 0 up to 1, in float32 unless float64 is asked for. Both have the same leading digits."""
    count, dtype = (53, dtype) if dtype == torch.float64 else (24, torch.float32)
    return bits(words, 64 - count, count).to(dtype).mul_(2.0**-count)


class Places(NamedTuple):
    """Where in a draw the elements of some [planes, rows, columns] lie."""

    first: int = 0
    pitches: tuple[int, int] = (0, 0)  # of a plane and of a row


def uniforms(key: int, shape: Sequence[int], places: Places, device: torch.device) -> Tensor:
    """`uniform` of the words at those places."""
    result = unfilled_anywhere(shape, torch.float32, device)
    with suspended():
        route = route_for(result) if 0 < result.numel() < MOST_ELEMENTS else "torch"
        return (
            _plain_uniforms(result, key, places)
            if route == "torch"
            else _UNIFORMS(route, result, key, places)
        )


def _plain_uniforms(result: Tensor, key: int, places: Places) -> Tensor:
    (planes, rows, columns), size = result.shape, _PIECE_ON_CPU if result.is_cpu else _PIECE_ON_GPU
    plane, row = (torch.arange(count, device=result.device) for count in (planes, rows))
    starts = plane[:, None, None] * places.pitches[0] + row[:, None] * places.pitches[1]
    for part in slices(columns, size // max(planes * rows, 1)):
        column = torch.arange(part.start, part.stop, device=result.device) + places.first
        result[..., part] = uniform(words_at(key, starts + column))
    return result


def _triton() -> ModuleType:
    from . import stream_triton

    return stream_triton


_UNIFORMS = Primitive(
    "random numbers",
    _plain_uniforms,
    lambda: _triton().fill,
    lambda *_: (),
    lambda: (torch.empty(3, 5, 77, dtype=torch.float32), FIRST, Places(2**33, (7000, 90))),
    same_bits=True,
)


def normal(words: Tensor) -> Tensor:
    """By the method of Box and Muller. Only the portable mode fixes its last bits."""
    radius = (1 - uniform(words)).log_().mul_(-2).sqrt_()
    return radius.mul_(uniform(words << 24).mul_(2 * math.pi).cos_())


def exponential(words: Tensor) -> Tensor:
    """With the rate 1. It is never zero."""
    return bits(words, 41, 23).float().add_(0.5).mul_(2.0**-23).log_().neg_()
