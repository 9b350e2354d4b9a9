"""Serves a run's draws from the common stream, and notes whether two runs can have drawn alike."""

from __future__ import annotations

import collections
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ops import attention_math
from ..portable import draws
from ..recording import _torch_private
from ..records.sketches import chained
from .gathering import LOADER_MARK

_REMEMBERED_KEYS = 2**14
_SWITCHES = ("dropout_p", "dropout", "train", "training")  # with one at zero, nothing is drawn


class Randomness:
    def __init__(self, *, with_dropout: bool) -> None:
        self._with_dropout = with_dropout
        self._recent: dict[int, None] = {}  # a checkpoint draws with the same keys again
        self.checksum = 0
        self.dropout: collections.Counter[str] = collections.Counter()
        self.drawn_by: set[str] = set()
        self.drawn_apart: set[str] = set()

    def call(self, function: Any, args: Any, kwargs: Any, *, in_graph: bool) -> Any:
        """Call an operator that torch has tagged as random."""
        name = function.name().partition("::")[2].partition(".")[0]
        formals = _torch_private.schema_of(function).arguments
        given = {each.name: each.default_value for each in formals if each.has_default_value()}
        given.update(zip((each.name for each in formals), args), **kwargs)
        if any(given.get(switch) == 0 for switch in _SWITCHES):
            return function(*args, **kwargs)
        if not draws.can_serve(name):
            self.drawn_apart.add(name)
            return function(*args, **kwargs)
        rate = _dropout_rate(name, given)
        if rate is not None and not self._with_dropout:
            return _keeping_all(name, given)
        results, key = draws.serve(name, function, args, kwargs, given)
        drawn = results if isinstance(results, Tensor) else results[0]
        # Initial weights are compared themselves. A loader's seed shows in what is drawn with it.
        is_a_seed = name == "random_" and drawn.dim() == 0
        if not (key in self._recent or isinstance(drawn, torch.nn.Parameter) or is_a_seed):
            self._note(key, drawn, rate, "Inductor" if in_graph else drawn.device.type)
        return results

    def _note(self, key: int, drawn: Tensor, rate: float | None, drawer: str) -> None:
        self._recent[key] = None
        if len(self._recent) > _REMEMBERED_KEYS:
            del self._recent[next(iter(self._recent))]
        self.checksum = chained(chained(self.checksum, key), drawn.numel())
        self.drawn_by.add(drawer)
        if rate is not None:
            in_backward = _torch_private.running_autograd_node() is not None
            self.dropout[f"{rate:.4g}" + " in the backward pass" * in_backward] += drawn.numel()


def attend_unfused(
    attend: Any, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kw: Any
) -> Any:
    """Compute attention with dropout by torch's math, as a fused kernel draws masks of its own."""
    names = "attn_mask", "dropout_p", "is_causal"
    mask, dropout, causal = ({**dict(zip(names, args)), **kw}.get(name) for name in names)
    if not dropout or query.is_nested:
        return attend(query, key, value, *args, **kw)
    if torch.is_autocast_enabled(query.device.type):
        dtype = torch.get_autocast_dtype(query.device.type)
        query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
    options = dropout, bool(causal), kw.get("scale"), kw.get("enable_gqa", False)
    return attention_math.attend(query, key, value, mask, *options)


def fetch_noting_draws(folder: Path, fetch: Any, fetcher: Any, indices: Any) -> Any:
    """Fetch a batch. Each worker has its own streams, so its draws follow the loader's settings."""
    before = _global_states()
    batch = fetch(fetcher, indices)
    if _global_states() != before:
        worker = torch.utils.data.get_worker_info()
        size = len(indices) if isinstance(indices, list) else 1
        loader = f"{worker.num_workers} workers and batches of {size}" if worker else "no workers"
        (folder / f"{loader}{LOADER_MARK}").touch()
    return batch


def _global_states() -> tuple[Any, ...]:
    of_torch = torch.get_rng_state().numpy().tobytes()
    _, of_numpy, place, *_ = np.random.get_state()
    return of_torch, random.getstate(), np.asarray(of_numpy).tobytes(), place


def _dropout_rate(name: str, given: dict[str, Any]) -> float | None:
    """The rate of a dropout mask. The CPU's dropout, and stochastic depth, use `bernoulli_`."""
    if name == "native_dropout":
        return given["p"]
    is_a_mask = name.startswith("bernoulli") and isinstance(given.get("p"), float)
    return 1 - given["p"] if is_a_mask and given["self"].is_floating_point() else None


def _keeping_all(name: str, given: dict[str, Any]) -> Any:
    """Dropout's results with each mask at its mean, which the division by that mean cancels."""
    if name == "native_dropout":
        values = given["input"]
        return values.clone(), torch.ones_like(values, dtype=torch.bool)
    mask = given["self"] if name.endswith("_") else torch.empty_like(given["self"])
    return mask.fill_(given["p"])


def backward_keeping_all(gradient: Tensor, *_: Any) -> Tensor:
    """Stands for `native_dropout_backward`, which would scale the gradient up."""
    return gradient.clone()
