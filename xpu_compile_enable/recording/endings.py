"""What a run leaves behind: the files that it saves, and its parameters at exit.

NumPy can change both after the last operator.
"""

from __future__ import annotations

import collections
import functools
import gc
import numbers
import time
from types import ModuleType
from typing import Any

import torch
import wrapt
from torch import Tensor

from ..launch import callers
from ..records import events
from . import _torch_private, arguments, contents, observer

_REMEMBERED_BYTES = 2**30
_A_DAY = 24 * 3600

# A function that trains frees its model when it returns. Only the CPU's tensors are kept for the
# exit: NumPy cannot reach a GPU's, and that memory is scarce.
_remembered: collections.OrderedDict[int, Tensor] = collections.OrderedDict()
_room = 0  # the bytes that may still be kept. There are none unless the exit is being watched


def remember(tensors: list[Tensor]) -> None:
    global _room
    for tensor in tensors:
        if tensor.is_cpu and tensor.layout is torch.strided and id(tensor) not in _remembered:
            _remembered[id(tensor)] = tensor
            _room -= tensor.nbytes
    while _room < 0 and _remembered:
        _room += _remembered.popitem(last=False)[1].nbytes


def watch_exit() -> None:
    global _room
    _room = _REMEMBERED_BYTES


def remember_model(model: torch.nn.Module) -> None:
    remember([each for each in model.parameters() if _is_real(each)])


def weights_at_exit(*, of_optimizers_only: bool) -> list[Tensor]:
    """Every parameter and buffer that is still there, in no particular order."""
    gc.collect()  # or the moment of the last collection would decide what is there
    found = [*_remembered.values()]
    for value in gc.get_objects():
        kind = type(value)  # `isinstance` would wake lazy objects
        if issubclass(kind, torch.optim.Optimizer):
            found += [p for group in vars(value).get("param_groups", []) for p in group["params"]]
        elif of_optimizers_only:
            continue
        elif issubclass(kind, torch.nn.Parameter):
            found.append(value)
        elif issubclass(kind, torch.nn.Module) and vars(value):
            found += value.buffers(recurse=False)
    distinct = {id(tensor): tensor for tensor in found if _is_real(tensor)}
    return [part for tensor in distinct.values() for part in arguments.unwrapped(tensor)]


def _is_real(tensor: Tensor) -> bool:
    return not (
        tensor.is_meta or torch.nn.parameter.is_lazy(tensor) or _torch_private.is_fake(tensor)
    )


@functools.cache
def watch_saving() -> None:
    def on_safetensors(module: ModuleType) -> None:
        for name in ("save", "save_file"):
            setattr(module, name, _watched(getattr(module, name), events.SAVED_SAFETENSORS))

    torch.save = torch.serialization.save = _watched(torch.save, events.SAVED)
    wrapt.register_post_import_hook(on_safetensors, "safetensors.torch")
    wrapt.register_post_import_hook(on_safetensors, "safetensors.numpy")


def _watched(save: Any, name: str) -> Any:
    @functools.wraps(save)
    def watched(*args: Any, **kwargs: Any) -> Any:
        result = save(*args, **kwargs)
        recorder: Any = observer.current()
        caller = callers.caller()
        # Torch itself saves in order to pickle a tensor, or to cache a graph.
        if hasattr(recorder, "add_values") and caller and callers.package_of(caller) != "torch":
            keywords = (kwargs[key] for key in ("obj", "tensors", "tensor_dict") if key in kwargs)
            saved = args[0] if args else next(keywords)
            _add_saved(recorder, name, saved, callers.owner_of(caller) is callers.Owner.USER)
        return result

    return watched


def _add_saved(recorder: Any, name: str, saved: Any, is_the_users: bool) -> None:
    """A checkpoint often holds a date or a folder's name, and a library's holds durations too."""
    tensors, compared, others = [], [], []
    with _torch_private.no_dispatch_modes():
        for path, leaf in contents.leaves(saved):
            others += [path] if path else []  # a dict's keys are text too
            if contents.is_array(leaf):
                tensors.append(contents.as_tensor(leaf))
            elif is_the_users and isinstance(leaf, numbers.Number) and not _is_the_time(leaf):
                compared.append(contents.as_text(leaf))
            else:
                others.append(contents.as_text(leaf))
    recorder.add_values(name, tensors, compared, state=[arguments.checksum(others)])


def _is_the_time(number: Any) -> bool:
    return isinstance(number, float) and abs(number - time.time()) < _A_DAY
