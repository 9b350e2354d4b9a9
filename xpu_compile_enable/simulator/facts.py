"""The types of the rows in which `intel.py` states its facts about Intel's backend."""

from __future__ import annotations

import enum
import functools
from dataclasses import dataclass

import torch

from .._core.versions import minor_of, torch_minor

NEVER = "999"


def torch_is_at_least(release: str) -> bool:
    return minor_of(release) <= torch_minor()


class When(enum.Enum):
    """A condition on a call. `native/conditions.h` implements each under the same name."""

    ALWAYS = enum.auto()
    BAG_MAXIMUM = enum.auto()
    DETERMINISM_IS_OFF = enum.auto()
    FEW_LONG_ROWS = enum.auto()
    FEW_OF_A_LONG_SLICE = enum.auto()
    FLOATING_POINT = enum.auto()
    INTEGER_MEAN = enum.auto()
    INTEGER_SUM = enum.auto()
    LOSS_IS_REDUCED = enum.auto()
    NOT_EMPTY = enum.auto()
    OVERWRITES = enum.auto()
    POOLS_TO_SEVERAL_PIXELS = enum.auto()
    PRODUCT = enum.auto()
    SIZE_CHANGES = enum.auto()
    VOLUME_DIVIDES_UNEVENLY = enum.auto()
    WEIGHTED = enum.auto()
    WINDOWS_OVERLAP = enum.auto()


class Race(enum.Enum):
    """How the simulator imitates a kernel whose result depends on the timing of its threads."""

    NONE = enum.auto()
    LAST_BITS = enum.auto()  # The last bits of the first result change at random.
    ORDER = enum.auto()  # The indexed updates are applied in a random order.
    LEFTOVER = enum.auto()  # A gradient that was not asked for is whatever the memory held.


@dataclass(frozen=True)
class _Row:
    operators: str  # Separated by spaces. The namespace is aten unless one is given.

    @functools.cached_property
    def names(self) -> list[str]:
        return [name if "::" in name else f"aten::{name}" for name in self.operators.split()]

    def covers(self, name: str) -> bool:
        """Whether `name` is one of the row's operators, or its in-place or `out=` form."""
        for own in self.names:
            if _stem(name) == _stem(own) and (name == own or _inputs(name) == _inputs(own)):
                return True
        return False


@dataclass(frozen=True)
class Arrival(_Row):
    """When some operators arrived on XPU. Each field is a release of torch."""

    kernel: str  # From this release on, XPU has a kernel of its own.
    on_cpu: str = NEVER  # From this release until `kernel`, XPU runs the operator on the CPU.
    bfloat16: str = "0"  # From this release on, the kernel takes bfloat16.

    @property
    def has_kernel(self) -> bool:
        return torch_is_at_least(self.kernel)

    @property
    def is_missing(self) -> bool:
        return not self.has_kernel and not torch_is_at_least(self.on_cpu)


@dataclass(frozen=True)
class Fault(_Row):
    """In calls that meet `when`, a kernel raises under determinism, or races, or both."""

    alert: str = ""  # The kernel's name in the error. `{_out}` is "_out" for an `out=` overload.
    race: Race = Race.NONE
    when: When = When.ALWAYS
    races_when: When = When.ALWAYS  # Narrows `when`: some kernels raise even where they repeat.
    first: str = "0"  # The first and the last release of torch that have the fault.
    last: str = NEVER
    on_cpu_too: bool = False  # The alert is torch's own, so the CPU's kernel raises it as well.

    @property
    def is_current(self) -> bool:
        return torch_is_at_least(self.first) and minor_of(self.last) >= torch_minor()

    def alert_for(self, name: str) -> str:
        has_out = "{_out}" in self.alert and any(map(_is_out, schema_of(name).arguments))
        return self.alert.format(_out="_out" if has_out else "")


def is_defined(name: str) -> bool:
    """False for an aten operator that the installed torch does not have yet."""
    namespace, _, operator = name.partition(".")[0].partition("::")
    return namespace != "aten" or hasattr(torch.ops.aten, operator)


def schema_of(name: str) -> torch.FunctionSchema:
    operator, _, overload = name.partition(".")
    return torch._C._get_schema(operator, overload)


@functools.cache
def _stem(name: str) -> str:
    return name.partition(".")[0].rstrip("_")


def _inputs(name: str) -> list[tuple[str, str]]:
    arguments = schema_of(name).arguments
    return [(argument.name, str(argument.type)) for argument in arguments if not _is_out(argument)]


def _is_out(argument: torch.Argument) -> bool:
    return argument.kwarg_only and argument.alias_info is not None
