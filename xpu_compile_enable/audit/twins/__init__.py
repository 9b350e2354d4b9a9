"""References for the operators that the CPU lacks, or whose CPU kernel takes other arguments.

A twin gets the call, on the CPU, and returns what the operator returns. It may leave scratch out.
"""

from __future__ import annotations

from typing import Any, Callable

from ..calls import Call
from . import attention, layers, pooling, recurrent

TWINS: dict[str, Callable[[Call], Any]] = {
    **attention.TWINS,
    **layers.TWINS,
    **pooling.TWINS,
    **recurrent.TWINS,
}
