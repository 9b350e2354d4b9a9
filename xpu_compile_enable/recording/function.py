"""Records one call of a function in this process, for `assert_repeatable`."""

from __future__ import annotations

import contextlib
import copy
import inspect
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable

import torch

from ..launch import roster
from ..launch.mailbox import Mailbox, ProcessStatus
from ..records import events
from ..records.record import Record, Run
from ..results import contents
from . import _torch_private, gathering, handovers, observer, saves, threads
from .clues import log
from .fingerprint import as_tensor, unobserved
from .recorder import Recorder
from .watch import ObserverFactory, Watch


def record_call(
    function: Callable[..., Any], args: tuple[Any, ...], folder: Path, fill: int
) -> Record:
    """Record a call on copies of the arguments, with what it returns and leaves in them."""
    function, args = copies(function, args)
    site = _definition_of(function)

    def call() -> None:
        result = function(*args)
        left = (function, *args) if isinstance(function, torch.nn.Module) else args
        _add_contents(events.RETURNED, result, site)
        _add_contents(events.ARGUMENTS, left, site)

    torch.clear_autocast_cache()  # or the second call would skip the first one's casts
    with _scripted_code_as_written():
        return record_block(call, folder, fill=fill)


def record_block(block: Callable[[], object], folder: Path, **options: Any) -> Record:
    """Record this thread and those that it starts. `options` are the `Recorder`'s."""
    saves.watch()
    handovers.watch()
    with log.writing_to(folder):
        tracks = watch_block(block, folder, lambda path: Recorder(path, **options))
    return gathering.gather(folder, tracks, Run(fill=options.get("fill", 0)), {}, {})


def watch_block(
    block: Callable[[], object], folder: Path, make_observer: ObserverFactory
) -> dict[str, roster.Track]:
    """Give this thread, and those that it starts, an observer while the block runs."""
    box = Mailbox(folder)
    watch = Watch(box, "call", make_observer)
    threads.torch_is_loaded = True
    with threads.under(watch, []):
        block()
    # A thread that lives on, as a pool's does, would belong to one call alone.
    box.close()
    tracks = {key: track for key, track in box.tracks().items() if track.state == "finished"}
    for track in [*watch.tracks]:
        track.end("cut")
    return roster.name_tracks({"call": ProcessStatus(os.getpid(), "", 0)}, tracks)


def _add_contents(name: str, value: Any, site: events.Site) -> None:
    tensors, plain = [], []
    with unobserved():
        for path, leaf in contents.leaves(value):
            if contents.is_array(leaf):
                tensors.append(as_tensor(leaf))
            plain.append(path if contents.is_array(leaf) else (path, contents.as_text(leaf)))
    recorder = observer.current()
    assert isinstance(recorder, Recorder)
    recorder.add_values(name, tensors, plain, site)


@contextlib.contextmanager
def _scripted_code_as_written() -> Iterator[None]:
    """Turn off TorchScript's optimiser, which rewrites a model during its first calls."""
    optimising = getattr(torch.jit, "optimized_execution", None)
    with optimising(False) if optimising else contextlib.nullcontext():
        yield


def copies(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """Copy the arguments, so that both calls start alike even if the function trains a model."""
    in_a_graph = {  # which deepcopy refuses
        id(leaf): leaf.detach().clone().requires_grad_()
        for leaf in _torch_private.leaves(args)
        if isinstance(leaf, torch.Tensor) and not leaf.is_leaf
    }
    try:
        if isinstance(function, torch.nn.Module):
            return copy.deepcopy((function, args), in_a_graph)
        return function, copy.deepcopy(args, in_a_graph)
    except Exception as error:
        raise TypeError(
            f"Each call gets its own copy of the arguments, but one cannot be "
            f"copied ({error}). Bind that one with functools.partial, and the calls will share it."
        ) from error


def _definition_of(function: Callable[..., Any]) -> events.Site:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return events.Site(code.co_filename, code.co_firstlineno) if code else events.Site()
