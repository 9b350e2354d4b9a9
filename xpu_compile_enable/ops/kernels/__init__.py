"""The route "triton": portable kernels without atomics. Each output has one writer.

Sizes that change from batch to batch are never specialised on, so that they cause no compile.
"""
