"""Runs a formula as one Triton kernel. That is traced from the formula, which defines the bits.

elements   for a formula that computes each element by itself, on one tensor or on a list of them
rows       for one that also sums over the last dimensions
tracing    turns a formula into lines of Triton; `source` makes a kernel of those
"""

from .elements import run, run_on_lists
from .rows import run_by_rows
from .step import Step

__all__ = ["Step", "run", "run_by_rows", "run_on_lists"]
