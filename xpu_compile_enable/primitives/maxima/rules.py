"""Where the windows of max pooling lie on one axis."""

from __future__ import annotations

from typing import NamedTuple


class Windows(NamedTuple):
    """Window `w` lies within `span` pixels from `w * step - padding`. Step 0 is adaptive."""

    inputs: int
    outputs: int
    step: int = 0
    padding: int = 0
    span: int = 0
