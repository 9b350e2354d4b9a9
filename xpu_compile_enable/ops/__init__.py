"""Deterministic operators. Private, and unaware of patching.

A file named after an operator checks its arguments and states it in terms of two ideas:

- Separable weights: `boxes` has a row and a column table for each box, `axes` one for each axis.
- Lists that are summed in a fixed order: `lists`, and `sampling` for values read at coordinates.

`plain/` computes these with tensor operations and `kernels/` with Triton. `routes` chooses.
"""
