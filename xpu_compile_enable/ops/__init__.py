"""The deterministic operators: `catalog` lists them, and each family has a module.

A module takes the arguments of torch's operator, checks them, and states the result in terms of
`primitives`. It also has the samples on which `verify`, the tests and the benchmarks call it.
"""
