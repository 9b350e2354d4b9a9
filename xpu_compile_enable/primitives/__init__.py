"""The few algorithms behind all the operators. They know nothing of torch's schemas or of patching.

Each folder holds one primitive in two forms: `plain.py` is the route "torch", and `triton.py` is
the route "triton". `rules.py` has what both forms share. `__init__.py` has the functions that
operators call, and gives `runtime.routes.Primitive` two helpers: `_variant` lists all about a call
that selects a compiled kernel, and `_example` builds small arguments of a variant for the
self-check. `sorted_sums` has only the two forms, as other primitives are its only callers.
`products`, `totals`, `box_totals` and `taps` serve the portable mode, so their two forms agree in
every bit.

No kernel has a floating-point atomic. No kernel is specialised on a size that changes from batch to
batch, so a new batch causes no compile.

Words that recur:

- A *term* is one value that is to be added or written to a destination.
- A *tap* is one pixel that an output or a sample reads, with its weight.
- A *line* of an [outer, length, inner] tensor is its `length` values at one outer and inner index.
- A *pitch* is a stride, counted in elements.
- A *program* is one instance of a Triton kernel, and a *lane* is one element of its blocks.
"""
