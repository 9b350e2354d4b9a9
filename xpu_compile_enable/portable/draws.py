"""Serves torch's random operators from the stream, so that every device draws the same numbers.

The stock operator runs first. It checks the arguments and makes the results, which are then
overwritten.
"""

from __future__ import annotations

import itertools
import math
import os
import threading
from typing import Any, Callable

import torch
from torch import Tensor

from . import stream

Arguments = dict[str, Any]  # by name, with their defaults
Formula = Callable[[Any, int, Arguments], Any]  # gets the results, the key and the arguments

_LARGEST_BELOW_ONE = 1 - 2.0**-24

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def can_serve(name: str) -> bool:
    return name.removesuffix("_") in NAMES or name in _DRAWN_ON_THE_CPU


def serve(name: str, function: Any, args: Any, kwargs: Any, given: Arguments) -> tuple[Any, int]:
    """Call the operator `function`, whose name is `name`. Gives its results, and the draw's key."""
    generator = given.get("generator") or torch.default_generator
    with _lock:  # or another thread could take a key that the state's return then gives again
        state = generator.get_state()
        results = function(*args, **kwargs)
        key = stream.next_key(generator.set_state(state))
    if formula := _FORMULAS.get(name.removesuffix("_")):
        formula(results, key, given)
    else:
        results.copy_(_on_the_cpu(function, key, given))
    return results, key


def truncated_normal(
    _: Any, tensor: Tensor, mean: float, std: float, a: float, b: float, generator: Any = None
) -> Tensor:
    """Stands for the initialiser, whose way of drawing has changed between versions of torch."""
    low, high = (math.erf((end - mean) / (std * math.sqrt(2))) for end in (a, b))
    with torch.no_grad():
        drawn = torch.empty_like(tensor, dtype=torch.float32).uniform_(
            low, high, generator=generator
        )
        standard = drawn.clamp_(-_LARGEST_BELOW_ONE, _LARGEST_BELOW_ONE).erfinv_()
        return tensor.copy_(standard.mul_(std * math.sqrt(2)).add_(mean).clamp_(a, b))


def _uniform(result: Tensor, key: int, given: Arguments) -> None:
    low, high = given.get("from", 0.0), given.get("to", 1.0)
    result = torch.view_as_real(result) if result.is_complex() else result
    if result.dtype == torch.float64:
        drawn = stream.fill(result, key, lambda words: stream.uniform(words, torch.float64))
    else:
        drawn = _uniforms(result, key)
    result.copy_(drawn if (low, high) == (0, 1) else drawn.mul_(high - low).add_(low))
    result.masked_fill_(result == high, low)  # a narrow type may have rounded up to it


def _normal(result: Tensor, key: int, given: Arguments) -> None:
    mean, deviation = given.get("mean", 0.0), given.get("std", 1.0)
    if result.is_complex():
        result, deviation = torch.view_as_real(result), deviation * 0.5**0.5
    result.copy_(_standard(result, key, stream.normal).mul_(deviation).add_(mean))


def _uniforms(like: Tensor, key: int) -> Tensor:
    return stream.uniforms(key, (1, 1, like.numel()), stream.Places(), like.device).view(like.shape)


def _bernoulli(result: Tensor, key: int, given: Arguments) -> None:
    chance: Any = given.get("p", given["self"])
    chance = chance.to(result.device) if isinstance(chance, Tensor) else chance
    result.copy_(_uniforms(result, key) < chance)


def _dropout(results: tuple[Tensor, Tensor], key: int, given: Arguments) -> None:
    """As the CPU's `dropout`, which draws its mask with `bernoulli_`."""
    (output, mask), kept = results, 1 if given["train"] is False else 1 - given["p"]
    mask.copy_(_uniforms(mask, key) < kept)
    output.copy_(given["input"] * mask * (1 / kept if kept else 0))


def _integers(result: Tensor, key: int, given: Arguments) -> None:
    low, high = given.get("low") or given.get("from") or 0, given.get("high", given.get("to"))
    if high is None:
        high = _largest_whole_number(result.dtype) + 1
    span = min(int(high) - low, 2**63 - 1)
    stream.fill(result, key, lambda words: stream.bits(words, 1, 63) % span + low)


def _largest_whole_number(dtype: torch.dtype) -> int:
    if dtype.is_floating_point:
        return int(2 / torch.finfo(dtype).eps)
    return 1 if dtype == torch.bool else torch.iinfo(dtype).max


def _permutation(result: Tensor, key: int, given: Arguments) -> None:
    result.copy_(stream.words(key, 0, len(result), result.device).argsort(stable=True))


def _standard(like: Tensor, key: int, from_words: Callable[[Tensor], Tensor]) -> Tensor:
    return stream.fill(torch.empty_like(like, dtype=torch.float32), key, from_words)


def _exponential(result: Tensor, key: int, given: Arguments) -> None:
    result.copy_(_standard(result, key, stream.exponential) / given["lambd"])


def _log_normal(result: Tensor, key: int, given: Arguments) -> None:
    result.copy_((_standard(result, key, stream.normal) * given["std"] + given["mean"]).exp())


def _cauchy(result: Tensor, key: int, given: Arguments) -> None:
    angle = (_standard(result, key, stream.uniform) - 0.5) * math.pi
    result.copy_(angle.tan() * given["sigma"] + given["median"])


def _geometric(result: Tensor, key: int, given: Arguments) -> None:
    rate = -result.new_full((), -given["p"], dtype=torch.float32).log1p()
    result.copy_((_standard(result, key, stream.exponential) / rate).ceil())


def _multinomial(result: Tensor, key: int, given: Arguments) -> None:
    weights = given["self"].float()
    if not given["replacement"]:  # the first to arrive, of waits with these rates
        waits = _standard(weights, key, stream.exponential) / weights.abs()
        result.copy_(waits.argsort(stable=True)[..., : result.shape[-1]])
        return
    # In integers, the running totals never fall, and a class of weight zero is never drawn.
    totals = (weights / weights.amax(-1, keepdim=True) * 2.0**38).long().cumsum(-1).contiguous()
    points = (_standard(result, key, stream.uniform) * totals[..., -1:]).long()
    result.copy_(torch.searchsorted(totals, points.minimum(totals[..., -1:] - 1), right=True))


def _log_of_gamma(shape: Tensor, key: int) -> Tensor:
    """By the method of Marsaglia and Tsang, for the shape plus one, and then scaled down."""
    size, keys = shape.float() + 2 / 3, itertools.count(key // 2)
    found = torch.full_like(size, math.nan)
    while (found.isnan() & (shape > 0) & shape.isfinite()).any():
        normal = _standard(size, next(keys), stream.normal)
        cube = (normal / (size * 9).sqrt() + 1) ** 3
        bound = normal * normal / 2 + size * (1 - cube + cube.log())
        is_taken = found.isnan() & (-_standard(size, next(keys), stream.exponential) < bound)
        found = (size * cube).log().where(is_taken, found)
    return found - _standard(size, key // 2 - 1, stream.exponential) / shape


def _gamma(result: Tensor, key: int, given: Arguments) -> None:
    result.copy_(_log_of_gamma(given["self"], key).exp()).clamp_(min=torch.finfo(result.dtype).tiny)


def _dirichlet(result: Tensor, key: int, given: Arguments) -> None:
    limits = torch.finfo(result.dtype)
    shares = _log_of_gamma(given["self"], key).float().softmax(-1)
    result.copy_(shares).clamp_(limits.tiny, 1 - limits.eps / 2)


def _on_the_cpu(function: Any, key: int, given: Arguments) -> Tensor:
    moved = {name: x.cpu() if isinstance(x, Tensor) else x for name, x in given.items()}
    return function(**{**moved, "generator": torch.Generator("cpu").manual_seed(key)})


_BY_FORMULA: dict[Formula, str] = {
    _uniform: "rand rand_like uniform",
    _normal: "randn randn_like normal normal_functional",
    _bernoulli: "bernoulli",
    _dropout: "native_dropout",
    _integers: "randint randint_like random",
    _permutation: "randperm",
    _exponential: "exponential",
    _log_normal: "log_normal",
    _cauchy: "cauchy",
    _geometric: "geometric",
    _multinomial: "multinomial",
    _gamma: "_standard_gamma",
    _dirichlet: "_sample_dirichlet",
}
_FORMULAS = {name: formula for formula, names in _BY_FORMULA.items() for name in names.split()}
NAMES = frozenset(_FORMULAS)  # with their in-place forms
_DRAWN_ON_THE_CPU = ("poisson", "binomial")  # by the stock kernels, so not in the portable mode
