"""Where the windows of max pooling lie on one axis."""

from __future__ import annotations

from typing import NamedTuple


class Windows(NamedTuple):
    """Window `w` spans `span` pixels from `w * step - padding`. Adaptive pooling has step 0."""

    inputs: int
    outputs: int
    step: int = 0
    padding: int = 0
    span: int = 0
