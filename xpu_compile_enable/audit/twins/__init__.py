"""References for operators whose CPU kernel is missing, differs, or needs too much memory.

A twin gets the call, on the CPU, and returns what the operator returns. It may leave scratch out.
"""

from __future__ import annotations

from typing import Any, Callable

from ..calls import BoundCall
from . import attention, convolution, layers, pooling, recurrent

TWINS: dict[str, Callable[[BoundCall], Any]] = {
    **attention.TWINS,
    **convolution.TWINS,
    **layers.TWINS,
    **pooling.TWINS,
    **recurrent.TWINS,
}
