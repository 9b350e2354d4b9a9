"""Serves torch's random operators from the stream, so that every device draws the same numbers.

The stock operator runs first. It checks the arguments and makes the results, which are then
overwritten.
"""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from . import stream

Arguments = dict[str, Any]  # by name, with their defaults
Formula = Callable[[Any, int, Arguments], Any]  # gets the results, the key and the arguments


def can_serve(name: str) -> bool:
    return name in _FORMULAS or name in _DRAWN_ON_THE_CPU


def serve(name: str, function: Any, args: Any, kwargs: Any, given: Arguments) -> tuple[Any, int]:
    """Call the operator `function`, whose name is `name`. Gives its results, and the draw's key."""
    generator = given.get("generator") or torch.default_generator
    state = generator.get_state()
    results = function(*args, **kwargs)
    if generator.device.type == "cpu":
        key = stream.next_key(generator.set_state(state))
    else:
        key = stream.key_for_gpu(generator, state)
    if name in _FORMULAS:
        _FORMULAS[name](results, key, given)
    else:
        results.copy_(_on_the_cpu(function, key, given))
    return results, key


def _uniform(result: Tensor, key: int, given: Arguments) -> None:
    low, high = given.get("from", 0.0), given.get("to", 1.0)
    result = torch.view_as_real(result) if result.is_complex() else result
    stream.fill(result, key, lambda words: stream.uniform(words, result.dtype) * (high - low) + low)
    result.masked_fill_(result == high, low)  # a narrow type may have rounded up to it


def _normal(result: Tensor, key: int, given: Arguments) -> None:
    mean, deviation = given.get("mean", 0.0), given.get("std", 1.0)
    if result.is_complex():
        result, deviation = torch.view_as_real(result), deviation * 0.5**0.5
    standard = stream.fill(torch.empty_like(result, dtype=torch.float32), key, stream.normal)
    result.copy_(standard.mul_(deviation).add_(mean))


def _is_below(chance: Any, like: Tensor, key: int) -> Tensor:
    return stream.fill(torch.empty_like(like, dtype=torch.float32), key, stream.uniform) < chance


def _bernoulli(result: Tensor, key: int, given: Arguments) -> None:
    chance = given.get("p", given["self"])
    chance = chance.to(result.device) if isinstance(chance, Tensor) else chance
    result.copy_(_is_below(chance, result, key))


def _dropout(results: tuple[Tensor, Tensor], key: int, given: Arguments) -> None:
    """As the CPU's `dropout`, which draws its mask with `bernoulli_`."""
    (output, mask), kept = results, 1 - given["p"]
    mask.copy_(_is_below(kept, mask, key))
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


def _on_the_cpu(function: Any, key: int, given: Arguments) -> Tensor:
    moved = {name: x.cpu() if isinstance(x, Tensor) else x for name, x in given.items()}
    return function(**{**moved, "generator": torch.Generator("cpu").manual_seed(key)})


_NAMES: dict[Formula, str] = {
    _uniform: "rand rand_like uniform uniform_",
    _normal: "randn randn_like normal normal_ normal_functional",
    _bernoulli: "bernoulli bernoulli_",
    _dropout: "native_dropout",
    _integers: "randint randint_like random random_",
    _permutation: "randperm",
}
_FORMULAS = {name: formula for formula, names in _NAMES.items() for name in names.split()}
_DRAWN_ON_THE_CPU = {
    *("multinomial", "poisson", "binomial", "_standard_gamma", "_sample_dirichlet"),
    *("exponential_", "cauchy_", "geometric_", "log_normal_"),
    *("exponential", "cauchy", "geometric", "log_normal"),
}
