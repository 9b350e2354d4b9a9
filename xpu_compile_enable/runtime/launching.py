"""Launches kernels with little work on the host, which would otherwise outlast the small ones."""

from __future__ import annotations

import functools
import inspect
import operator
from typing import Any, Callable, NamedTuple

import triton
from torch import Tensor

from .errors import building
from .plans import give_up, this_thread
from .tuning import INTEL_LANES

_dtype_of = operator.attrgetter("dtype")


class _Launch(NamedTuple):
    """All that stays the same between the launches of one compiled kernel."""

    compiled: Any
    run: Callable[..., None]
    stream_of: Callable[[int], Any]
    before: tuple[Any, ...]  # the arguments between the stream and the kernel's own
    constants: list[Any]

    @classmethod
    def of(cls, compiled: Any, constants: list[Any]) -> _Launch:
        # As Inductor launches: the three that are None serve only Triton's own profiler.
        run, before = compiled.run, (compiled.function, compiled.packed_metadata, None, None, None)
        stream_of = triton.runtime.driver.active.get_current_stream
        return cls(compiled, run, stream_of, before, constants)

    def start(
        self, grid: tuple[int, int], device: int, numbers: tuple[Any, ...], *tensors: Tensor
    ) -> None:
        _, run, stream_of, before, constants = self
        # Addresses save time, but Intel's exceed what some of its launchers take as a number.
        pointers = tensors if tensors[0].is_xpu else map(Tensor.data_ptr, tensors)
        run(*grid, 1, stream_of(device), *before, *pointers, *numbers, *constants)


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
        self.compiled: dict[tuple[Any, ...], _Launch] = {}

    @classmethod
    def specialised_on(cls, *numbers: str) -> Callable[[Callable[..., None]], Kernel]:
        """A decorator. Triton compiles again where one of these is 1, or a multiple of 16."""
        return functools.partial(cls, specialised=numbers)

    def __call__(self, grid: tuple[int, int], *args: Any, **options: Any) -> None:
        tensors: tuple[Tensor, ...] = args[: self._tensors]
        numbers, device = args[self._tensors :], tensors[0].get_device()
        key = (
            device,
            *[(numbers[place] == 1, numbers[place] % 16 == 0) for place in self._specialised],
            *map(_dtype_of, tensors),
            *[tensor.data_ptr() % 16 for tensor in tensors],
            *options.values(),
        )
        if known := self.compiled.get(key):
            this_thread.launches += 1
            if planner := this_thread.planner:
                planner.launch(functools.partial(known.start, grid, device, numbers), tensors)
            else:
                known.start(grid, device, numbers, *tensors)
            return
        give_up()
        options.setdefault("enable_fp_fusion", True)  # Triton 3.9 warns if it is left out
        with building():
            compiled = self.jit[grid](
                *args, **options, **(intel_options() if tensors[0].is_xpu else {})
            )
        if _takes_every_argument(compiled):
            constants = [options[name] for name in self._constants]
            self.compiled[key] = _Launch.of(compiled, constants)


@functools.cache
def intel_options() -> dict[str, int]:
    """The width of a warp, under the name that this version of Intel's Triton has for it."""
    try:
        backend = triton.backends.backends["intel"].compiler
        known = backend.parse_options.__globals__["XPUOptions"].__dataclass_fields__
    except (AttributeError, KeyError):
        return {}
    return {name: INTEL_LANES for name in ("warp_size", "threads_per_warp") if name in known}


def _takes_every_argument(compiled: Any) -> bool:
    """True from Triton 3.3. Older ones, and the interpreter, are launched the usual way."""
    signature = getattr(getattr(compiled, "src", None), "signature", {})
    return "constexpr" in signature.values()
