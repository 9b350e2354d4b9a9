"""Chooses between a primitive's two forms: Triton kernels, and plain tensor operations.

Most primitives' forms differ in the last bits. So the choice is settled at a variant's first call,
and a later error is raised instead of switching forms. The exception is a first call inside a graph
capture, where no self-check can run: that call takes Triton, and a later call settles the choice.
Where the forms have to give the same bits, it takes the plain one.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Hashable
from typing import Any, Callable

import torch
from torch import Tensor

from .._core.log import warn_once
from .._core.versions import minor_of
from . import choices, self_check
from .choices import Choice
from .errors import CannotBuild, building
from .plans import forbid_plan, step
from .tensors import is_current

Function = Callable[..., Any]

SIMULATED = "the simulated XPU cannot run Triton, which is expected"
_ADVICE = 'route="auto" or "torch" needs no Triton'
_ASKED_FOR = {route: Choice(route, "the settings ask for it") for route in ("triton", "torch")}
_NO_GPU = Choice("torch", "Triton compiles for GPUs only")
_BUILDS = Choice("triton", "its kernels build")
_UNCHECKED = Choice("torch", "its kernels' bits cannot be checked during a capture")
_FLUSHES = "before 3.6, Triton flushes subnormal numbers to zero; torch 2.10 has 3.6"
_CHECKED = Choice("triton", "its kernels build, and pass their self-check")


class Primitive:
    def __init__(
        self,
        name: str,
        plain: Function,
        triton: Callable[[], Function],  # imports the Triton form
        variant: Callable[..., tuple[Hashable, ...]],  # the facts of a call that pick a kernel
        example: Callable[..., tuple[Any, ...]],  # builds small CPU arguments for a variant
        why_plain_is_faster: Callable[..., str | None] = lambda *_: None,  # None prefers Triton
        same_bits: bool = False,  # the forms must agree in every bit, and on CUDA too
    ) -> None:
        self.name, self.plain, self.variant, self.example = name, plain, variant, example
        self._import_triton, self._why_plain_is_faster = triton, why_plain_is_faster
        self._same_bits = same_bits

    @functools.cached_property
    def triton(self) -> Function:
        with building():
            return self._import_triton()

    def __call__(self, route: str, *args: Any) -> Any:
        """Run the chosen form. `args[0]` must be a tensor, on the device of all other tensors."""
        if route == "triton":
            return self._forced(*args)
        step(choices.taken.add, choice := self._choose(route, args))
        if choice.route == "triton":
            return self._launch(*args)
        forbid_plan()  # the plain form waits for the device, and launches no kernel of ours
        return self.plain(*args)

    def only_with_triton(self, route: str, *args: Any) -> bool:
        """Run the Triton form if it is the chosen form. Otherwise run nothing, and return False."""
        if route == "triton":
            self._forced(*args)
        elif (choice := self._choose(route, args)).route == "triton":
            step(choices.taken.add, choice)
            self._launch(*args)
        else:
            return False
        return True

    def _choose(self, route: str, args: tuple[Any, ...]) -> Choice:
        if route == "torch":
            return _ASKED_FOR["torch"]
        if args[0].is_cpu or is_interpreting():
            return _NO_GPU
        if reason := self._why_plain_is_faster(*args):
            return Choice("torch", reason)
        key = (self.name, args[0].device, self.variant(*args))
        return choices.settled.get(key) or self._settle(key)

    def _launch(self, *args: Any) -> Any:
        if is_current(device := args[0].device):
            return self.triton(*args)
        forbid_plan()
        # Triton launches on the current device, wherever the tensors are.
        with getattr(torch, device.type).device(device.index):
            return self.triton(*args)

    def _forced(self, first: Tensor, *args: Any) -> Any:
        if first.is_cpu and not is_interpreting():
            raise RuntimeError(
                f'route="triton" runs on the CPU only with TRITON_INTERPRET=1; {_ADVICE}'
            )
        step(choices.taken.add, _ASKED_FOR["triton"])
        try:
            return self._launch(first, *args)
        except CannotBuild as error:
            message = f'route="triton" failed on {first.device}: {error}; {_ADVICE}'
            raise CannotBuild(message) from error.__cause__

    def _settle(self, key: Any) -> Choice:
        forbid_plan()
        _, device, variant = key
        try:
            if device.type == "xpu" and (fault := _known_fault_of_intels_triton(device)):
                choice = Choice("torch", fault)
            elif device.type == "cuda" and self._same_bits and _triton_version() < (3, 6):
                choice = Choice("torch", _FLUSHES)
            elif is_capturing(device):  # a capture allows no self-check, so settle later
                return _UNCHECKED if self._same_bits else _BUILDS
            else:
                choice = self._try(device, variant)
        except CannotBuild as error:
            choice = Choice("torch", SIMULATED if _is_simulated(device) else str(error))
        choice = choices.settled.setdefault(key, choice)
        if choice.route == "torch":
            warning = (
                f'on {device}, the slower route "torch" stands in for Triton ({choice.reason})'
            )
            choices.fallbacks[warning] = None
            warn_once(warning, topic="Triton")
        return choice

    def _try(self, device: torch.device, variant: tuple[Hashable, ...]) -> Choice:
        with torch.device("cpu"):
            example = self.example(*variant)
        # Reading a result makes the caller wait for the device.
        if device.type != "xpu" and not self._same_bits:
            self._launch(*self_check.copied(example, device))
            return _BUILDS
        if self_check.passes(self._launch, self.plain, example, device, exactly=self._same_bits):
            return _CHECKED
        return Choice("torch", f"{self.name} disagrees with the plain route")


def is_interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def _is_simulated(device: torch.device) -> bool:
    return device.type == "xpu" and torch.xpu.get_device_name(device) == "Simulated XPU"


def is_capturing(device: torch.device) -> bool:
    ask = getattr(getattr(torch, device.type), "is_current_stream_capturing", None)
    return bool(ask and ask())


def _triton_version() -> tuple[int, ...]:
    with building():
        import triton

    return minor_of(triton.__version__)


def _known_fault_of_intels_triton(device: torch.device) -> str | None:
    with building():
        import triton.backends

    minor = _triton_version()
    if "intel" not in triton.backends.backends:
        return None  # building the kernel will fail, with a message that says why
    if minor < (3, 3):
        return f"Intel's Triton {triton.__version__} miscompiles some kernels; torch 2.7 has 3.3"
    if minor < (3, 4) and device.index:
        return f"Intel's Triton {triton.__version__} serves only the first GPU; torch 2.8 has 3.4"
    return None
