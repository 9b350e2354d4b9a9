"""Calls the launcher of a compiled kernel directly, as Inductor does, to save time on the host.

The launcher's signature is private to Triton. So it is checked once for each type of device, and
where it has changed, every kernel is launched the public way.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Callable, NamedTuple

import triton
from torch import Tensor

from .._core.log import logger

_NO_PROFILER = (None, None, None)  # the launch's metadata and two hooks, for Triton's own profiler

works: dict[str, bool] = {}  # by type of device


class DirectLaunch(NamedTuple):
    """All that stays the same between the launches of one compiled kernel."""

    compiled: Any
    run: Callable[..., None]
    stream_of: Callable[[int], Any]
    before: tuple[Any, ...]  # the arguments between the stream and the kernel's own
    constants: list[Any]
    # Addresses save time, but Intel's exceed what some of its launchers take as a number.
    takes_addresses: bool

    def start(
        self, grid: tuple[int, int], device: int, numbers: Sequence[Any], *tensors: Tensor
    ) -> None:
        pointers = map(Tensor.data_ptr, tensors) if self.takes_addresses else tensors
        self.start_at(grid, device, numbers, pointers)

    def start_at(
        self, grid: tuple[int, int], device: int, numbers: Sequence[Any], pointers: Iterable[Any]
    ) -> None:
        _, run, stream_of, before, constants, _ = self
        run(*grid, 1, stream_of(device), *before, *pointers, *numbers, *constants)


def prepare(
    compiled: Any, tensors: Sequence[Tensor], numbers: Sequence[Any], constants: list[Any]
) -> DirectLaunch | None:
    """The direct launch of a kernel that has just run with these arguments, if it can have one."""
    device_type = tensors[0].device.type
    if not _takes_every_argument(compiled) or works.get(device_type) is False:
        return None
    try:
        launch = DirectLaunch(
            compiled,
            compiled.run,
            triton.runtime.driver.active.get_current_stream,
            (compiled.function, compiled.packed_metadata, *_NO_PROFILER),
            constants,
            takes_addresses=device_type != "xpu",
        )
        if device_type not in works:
            _check(launch, tensors, numbers)
    except Exception as error:
        logger.debug("kernels on %s are launched the public way: %r", device_type, error)
        works[device_type] = False
        return None
    works[device_type] = True
    return launch


def _takes_every_argument(compiled: Any) -> bool:
    """Whether the launcher takes the constants too: from Triton 3.3, but not in the interpreter."""
    signature = getattr(getattr(compiled, "src", None), "signature", {})
    return "constexpr" in signature.values()


def _check(launch: DirectLaunch, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> None:
    """Raise unless we call the launcher as Triton does, and it accepts that. No kernel runs."""
    device = tensors[0].get_device()
    theirs, ours = _Eavesdropper(launch.compiled), _Eavesdropper(launch.compiled)
    public_launch = type(launch.compiled).__getitem__(theirs, (2, 3, 1))
    public_launch(*tensors, *numbers, *launch.constants, stream=launch.stream_of(device))
    launch._replace(run=ours.run).start_at((2, 3), device, numbers, tensors)
    same = [
        own is None or own is other or own == other for own, other in zip(ours.heard, theirs.heard)
    ]
    if len(ours.heard) != len(theirs.heard) or not all(same):
        raise TypeError("Triton passes its launcher other arguments than we do")
    launch.start((0, 0), device, numbers, *tensors)  # an empty grid


class _Eavesdropper:
    """Stands in for a compiled kernel, and keeps the arguments that its launcher would get."""

    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled
        self.heard: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiled, name)

    def run(self, *args: Any) -> None:
        # Comparing tensors by value would make the host wait for the device.
        self.heard = [id(value) if isinstance(value, Tensor) else value for value in args]
