"""Launches Triton kernels cheaply: Triton's own launch can take longer than a small kernel runs."""

from __future__ import annotations

import functools
import inspect
import operator
from typing import Any, Callable

import triton
from torch import Tensor

from . import direct_launch
from .errors import building
from .plans import forbid_plan, this_thread
from .tuning import INTEL_LANES

_dtype_of = operator.attrgetter("dtype")


class Kernel:
    """`triton.jit` for a kernel whose parameters are tensors, then numbers, then constants.

    Triton specialises on none of the numbers, unless `specialised_on` names them. So a new box
    count or map size causes no compile, and a few comparisons find a call's compiled form.
    """

    def __init__(self, function: Callable[..., None], specialised: tuple[str, ...] = ()) -> None:
        types = {name: p.annotation for name, p in inspect.signature(function).parameters.items()}
        self._constants = [name for name in types if types[name] == "tl.constexpr"]
        self._tensors = list(types.values()).count("tl.tensor")
        numbers = list(types)[self._tensors : len(types) - len(self._constants)]
        self._specialised = [numbers.index(name) for name in specialised]
        general = [name for name in numbers if name not in specialised]
        self.jit = triton.jit(function, do_not_specialize=general)
        self.compiled: dict[tuple[Any, ...], direct_launch.DirectLaunch] = {}

    @classmethod
    def specialised_on(cls, *numbers: str) -> Callable[[Callable[..., None]], Kernel]:
        """A decorator. Triton compiles again where one of these is 1, or a multiple of 16."""
        return functools.partial(cls, specialised=numbers)

    def __call__(self, grid: tuple[int, int], *args: Any, **options: Any) -> None:
        tensors: tuple[Tensor, ...] = args[: self._tensors]
        numbers, device = args[self._tensors :], tensors[0].get_device()
        addresses = [*map(Tensor.data_ptr, tensors)]
        key = (
            device,
            *[(numbers[place] == 1, numbers[place] % 16 == 0) for place in self._specialised],
            *map(_dtype_of, tensors),
            *[address % 16 for address in addresses],
            *options.values(),
        )
        if known := self.compiled.get(key):
            this_thread.launches += 1
            if planner := this_thread.planner:
                planner.launch(functools.partial(known.start, grid, device, numbers), tensors)
            else:
                known.start_at(
                    grid, device, numbers, addresses if known.takes_addresses else tensors
                )
            return
        forbid_plan()
        options.setdefault("enable_fp_fusion", True)  # Triton 3.9 warns if it is left out
        with building():
            compiled = self.jit[grid](
                *args, **options, **(intel_options() if tensors[0].is_xpu else {})
            )
        constants = [options[name] for name in self._constants]
        if launch := direct_launch.prepare(compiled, tensors, numbers, constants):
            self.compiled[key] = launch


@functools.cache
def intel_options() -> dict[str, int]:
    """The width of a warp, under the name that this version of Intel's Triton has for it."""
    try:
        backend = triton.backends.backends["intel"].compiler
        known = backend.parse_options.__globals__["XPUOptions"].__dataclass_fields__
    except (AttributeError, KeyError):
        return {}
    return {name: INTEL_LANES for name in ("warp_size", "threads_per_warp") if name in known}
