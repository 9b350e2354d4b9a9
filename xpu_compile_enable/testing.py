"""Test that code repeats or is unchanged, and test XPU code on a machine that has no Intel GPU."""

import os
import threading
import typing as _typing

__all__ = ["assert_repeatable", "assert_unchanged", "simulate_xpu"]

_lock = threading.Lock()


def simulate_xpu() -> None:
    """Give this process one simulated device, ``xpu:0``, for the rest of its life.

    Its tensors are real ``xpu`` tensors, computed by the CPU kernels. Operators are missing, raise
    under determinism or vary from call to call where Intel's do in the installed version of torch.

    Call it before the first ``backward()``; further calls do nothing. The first call for each build
    of torch compiles a small library with the system's C++ compiler.

    Raises:
        RuntimeError: The simulator cannot be built or loaded here. The message says why.
    """
    import torch  # noqa: F401  (first, because under `run --simulate` this import calls us too)

    from ._engine import ledger
    from .simulator.install import install

    with _lock:
        install()
    ledger.arm()  # if determinism is on already, the operators have a new device to serve


def assert_repeatable(function: _typing.Callable[..., object], *args: object) -> None:
    """Call ``function(*args)`` twice, and compare every operator's results, as ``check`` does.

    Each call gets its own deep copy of the arguments, and of ``function`` if that is a module.
    Those copies are compared afterwards, and so is the returned value.
    Nothing is seeded, and determinism stays as it is: a function that draws random numbers has to
    seed them.

    Raises:
        AssertionError: The calls differ, and the message says where and why; or they ran no
            operator of torch.
        TypeError: An argument cannot be copied.
    """
    __tracebackhide__ = True  # pytest then shows the test's own line
    import tempfile
    from pathlib import Path

    from .check import report, wording
    from .check.compare import compare
    from .recording.function import record_call

    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        first = record_call(function, args, Path(one), fill=0)
        second = record_call(function, args, Path(other), fill=1)
        if first.operators == second.operators == 2:  # the returned value, and the arguments
            raise AssertionError(
                "The function ran no operator of torch, so there is nothing to compare."
            )
        comparison = compare(first, second)
        if comparison.difference:
            raise AssertionError(report.text(comparison, wording.TWO_CALLS))


def assert_unchanged(
    function: _typing.Callable[..., object],
    *args: object,
    baseline: "str | os.PathLike[str]",
    renew: bool = False,
) -> None:
    """Call ``function(*args)``, and compare its results with a baseline, as ``compare`` does.

    The results are the returned value, and what the function trains and saves. It is called several
    times, each time seeded, and with its own deep copy of the arguments.
    With ``renew``, the baseline is written instead. Nothing else writes it.

    Raises:
        AssertionError: The results differ by more than rounding, there is no verdict, or the
            baseline is missing. The message says which.
        TypeError: An argument cannot be copied.
    """
    __tracebackhide__ = True
    from pathlib import Path

    from .compare import functions

    check = functions.renew if renew else functions.compare
    if problem := check(functions.subject(function, args), Path(baseline)):
        raise AssertionError(problem)
