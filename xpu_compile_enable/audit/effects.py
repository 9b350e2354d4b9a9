"""What a call reads, writes and returns, where its schema does not say it all."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..recording.operators import describe
from .calls import BoundCall, leaves, tensors_in

# These update their running statistics, though their schemas say that they write nothing.
_BATCH_NORMS = (
    "native_batch_norm",
    "cudnn_batch_norm",
    "miopen_batch_norm",
    "batch_norm_update_stats",
    "batch_norm_gather_stats",
    "batch_norm_gather_stats_with_counts",
)


def written(call: BoundCall) -> list[str]:
    """The names of the arguments that the call changes."""
    if call.name in _BATCH_NORMS:
        return ["running_mean", "running_var"]
    return [name for _, name in describe(call.function).written]


def used_up(call: BoundCall) -> list[Tensor]:
    """The scratch that a forward keeps for its backward. cuDNN's backward overwrites it."""
    return [each for each in tensors_in(call.get("reserve", "reserveSpace")) if each.numel()]


def read(call: BoundCall) -> list[Tensor]:
    """The tensors whose values matter. A destination's old values may be anything."""
    unread = [name for _, name in describe(call.function).overwritten]
    return tensors_in([value for name, value in call.arguments.items() if name not in unread])


def is_fused_attention(call: BoundCall) -> bool:
    """Whether it is a fused attention operator, of torch's or of the plugin's, in either pass."""
    return call.name.startswith(("_scaled_dot_product", "attention"))


def count_of_defined_results(call: BoundCall) -> int | None:
    """How many results are defined, or None for all. The rest are scratch, partly unwritten."""
    if is_fused_attention(call) and "backward" not in call.name:
        return 1
    if "batch_norm" in call.name and (call.get("training") or "with_update" in call.name):
        return 3  # the mean and the inverse deviation too
    return describe(call.function).defined_results


def results(call: BoundCall, returned: Any) -> list[Any]:
    """What the call returned, apart from scratch, and then what else it wrote."""
    parts = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
    return [*leaves(parts[: count_of_defined_results(call)]), *written_aside(call, returned)]


def written_aside(call: BoundCall, returned: Any) -> list[Tensor]:
    """The tensors that the call changed and did not return."""
    changed = tensors_in([call.get(name) for name in written(call)])
    returned_ids = set(map(id, leaves(returned)))
    return [tensor for tensor in changed if id(tensor) not in returned_ids]


def only_wanted(call: BoundCall, results: list[Any]) -> list[Any]:
    """The results, with None for each gradient that was not asked for, which may hold anything."""
    mask = call.get("output_mask", "grad_input_mask", default=[])
    return [None if mask[number : number + 1] == [False] else x for number, x in enumerate(results)]


def scratch(call: BoundCall, returned: Any) -> list[Tensor]:
    count = count_of_defined_results(call)
    return [] if count is None else tensors_in(list(leaves(returned))[count:])


def draws_numbers(call: BoundCall) -> bool:
    """Whether the call draws random numbers.

    Attention and recurrent layers are tagged as random, but draw only for their dropout.
    """
    is_tagged = torch.Tag.nondeterministic_seeded in call.function.tags
    if not is_tagged or "backward" in call.name:
        return False
    return has_dropout(call) if "attention" in call.name or "rnn" in call.name else True


def has_dropout(call: BoundCall) -> bool:
    return bool(call.get("dropout_p", "dropout")) and call.get("train", default=True)
