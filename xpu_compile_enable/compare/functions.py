"""Runs the variants of a function in this process, for `assert_unchanged`."""

from __future__ import annotations

import contextlib
import random
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable

import numpy as np
import torch

from ..recording import _torch_private, function, observer, saving
from ..records import baseline, writing
from ..records.record import BadRecord
from ..records.sketches import Measurement
from ..results.bookkeeping import Bookkeeping
from ..results.models import live_objects
from . import gathering, hooks, procedure, report
from .observer import Measurer
from .subjects import Subject, Unavailable, Variant


def compare(current: Subject, path: Path) -> str:
    """Compare with the baseline. Gives the report, unless the results are unchanged."""
    if not path.exists():
        return f"There is no baseline at {path}. Pass `renew=True` once to write it."
    try:
        comparison = procedure.compare(Subject.saved(baseline.read(path)), current)
    except BadRecord as error:
        return str(error)
    if comparison.verdict is None:
        return f"There is no verdict: {comparison.problem}"
    advice = "\n\nIf the change is intended, pass `renew=True` once."
    return report.text(comparison) + advice if comparison.verdict == "different" else ""


def renew(current: Subject, path: Path) -> str:
    """Write the baseline. Gives the reason if that cannot be done."""
    try:
        writing.require_writable(path, baseline.HEADER, "baseline")
        baseline.write(baseline.Baseline(current.as_baseline()[0]), path)
    except (BadRecord, Unavailable) as error:
        return f"No baseline was written: {error}"
    return ""


def subject(called: Callable[..., object], args: tuple[Any, ...], seed: int = 0) -> Subject:
    def run(variant: Variant) -> Measurement:
        try:
            return _run(called, args, seed, variant)
        except Exception as error:
            if variant == Variant():
                raise
            raise Unavailable(f"the function then failed with {error!r}") from error

    return Subject(run)


def _run(called: Any, args: tuple[Any, ...], seed: int, variant: Variant) -> Measurement:
    strangers = live_objects(torch.nn.Module)  # such as the models of other tests
    called, args = function.copies(called, args)

    def call() -> None:
        returned, measurer = called(*args), observer.current()
        assert isinstance(measurer, Measurer)
        bookkeeping = Bookkeeping("", (), by_a_library=False)
        measurer.add_save(saving.Save("", returned, "the result", bookkeeping, is_a_result=True))
        measurer.end_program()

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with _seeded(seed), _compiling(variant), hooks.installed(folder):
            tracks = function.watch_block(call, folder, lambda at: Measurer(at, variant, strangers))
        measurement = gathering.gather(folder, tracks, stopped=False)
    assert measurement is not None
    return measurement


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """The common stream takes its keys from the CPU's generator, so no device needs a seed."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            torch.clear_autocast_cache()
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


@contextlib.contextmanager
def _compiling(variant: Variant) -> Iterator[None]:
    """Compile afresh, with torch's own random operators, or not at all if the sums are shaken."""
    torch.compiler.reset()
    try:
        settings = _torch_private.compiler_settings(
            is_off=bool(variant.shake), fallback_random=True
        )
        with settings, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*when there are global hooks on modules")  # ours
            yield
    finally:
        torch.compiler.reset()
