"""The few ideas behind all the operators. They know nothing of torch's signatures, or of patching.

Each folder has the typed entry and the self-check's example in `__init__.py`, the route "torch" in
`plain.py`, and the route "triton" in `triton.py`. No kernel has a floating-point atomic. Sizes that
change from batch to batch are never specialised on, so that they cause no compile.
"""
