"""The parameters and buffers at exit. NumPy can change them after the last operator."""

from __future__ import annotations

import collections

import torch
from torch import Tensor

from ..results.models import Models, live_objects
from . import arguments, training

_REMEMBERED_BYTES = 2**30

# A function that trains frees its model when it returns. Only the CPU's tensors are kept for the
# exit: NumPy cannot reach a GPU's, and that memory is scarce.
_remembered: collections.OrderedDict[int, Tensor] = collections.OrderedDict()
_room = 0  # the bytes that may still be kept. There are none unless the exit is being watched
models: Models | None = None


def watch_exit() -> None:
    global _room, models
    _room, models = _REMEMBERED_BYTES, Models(training.fingerprints_of_model, training.is_real)


def remember(tensors: list[Tensor]) -> None:
    global _room
    for tensor in tensors:
        if tensor.is_cpu and tensor.layout is torch.strided and id(tensor) not in _remembered:
            _remembered[id(tensor)] = tensor
            _room -= tensor.nbytes
    while _room < 0 and _remembered:
        _room += _remembered.popitem(last=False)[1].nbytes


def remember_model(model: torch.nn.Module) -> None:
    remember([each for each in model.parameters() if training.is_real(each)])


def weights_at_exit(*, of_optimizers_only: bool) -> list[Tensor]:
    """Every parameter and buffer that is still there, in no particular order."""
    found = [*_remembered.values()]
    others = () if of_optimizers_only else (torch.nn.Parameter, torch.nn.Module)
    for value in live_objects((torch.optim.Optimizer, *others)):
        if isinstance(value, torch.optim.Optimizer):
            found += [p for group in vars(value).get("param_groups", []) for p in group["params"]]
        elif isinstance(value, torch.nn.Parameter):
            found.append(value)
        elif "_buffers" in vars(value):
            found += value.buffers(recurse=False)
    distinct = {id(tensor): tensor for tensor in found if training.is_real(tensor)}
    return [part for tensor in distinct.values() for part in arguments.unwrapped(tensor)]
