"""Shows a thread's `Measurer` what no operator reveals: modules, saves and autocast."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from ..hooks.wrapping import attach, attached
from ..portable import draws
from ..recording import dispatch, observer, saving
from . import arithmetic, randomness
from .observer import Measurer

_folders: list[Path] = []  # of the runs that are being measured, the innermost last


@contextlib.contextmanager
def installed(folder: Path) -> Iterator[None]:
    saving.listen(_on_save)
    attach("mixed-precision", _on_mixed_precision)
    attach("loader-fetch", _on_fetch)
    with (
        attached("attention", randomness.attend_unfused),
        attached("truncated-normal", draws.truncated_normal),
        register_module_forward_pre_hook(_before),
        register_module_forward_hook(_after),
    ):
        _folders.append(folder)
        try:
            yield
        finally:
            _folders.pop()


def _measurer() -> Measurer | None:
    current = observer.current()
    return current if isinstance(current, Measurer) and dispatch.is_listening(current) else None


# Dynamo traces the next two, finds nothing to do, and so compiles the same graphs as without them.


def _before(module: torch.nn.Module, args: Any) -> None:
    if not torch.compiler.is_compiling() and (measurer := _measurer()):
        measurer.enter_module(module, args)


def _after(module: torch.nn.Module, args: Any, output: Any) -> None:
    if not torch.compiler.is_compiling() and (measurer := _measurer()):
        measurer.leave_module(module, output)


def _on_save(save: saving.Save) -> None:
    if measurer := _measurer():
        measurer.add_save(save)


def _on_mixed_precision(initialise: Any, /, *args: Any, **kwargs: Any) -> None:
    current = observer.current()  # also while the compiler traces
    if isinstance(current, Measurer) and current.variant.in_float32:
        initialise = functools.partial(arithmetic.without_mixed_precision, initialise)
    initialise(*args, **kwargs)


def _on_fetch(fetch: Any, fetcher: Any, indices: Any) -> Any:
    if _folders:
        return randomness.fetch_noting_draws(_folders[-1], fetch, fetcher, indices)
    return fetch(fetcher, indices)
