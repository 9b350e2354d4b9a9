"""The deterministic operators: `catalog` lists them, and each family has a module.

A family's functions take the arguments of torch's operators, check them, and compute the result
with `primitives`. For bad or very rare arguments they return NotImplemented, and a stock kernel
gives the result or the error. The module also lists calls of its operators: small `SAMPLES` for
`verify` and the tests, and large `BENCHMARKS`.
"""
