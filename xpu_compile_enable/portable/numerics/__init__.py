"""Sums and elementary functions, made of steps that have only one right answer.

Those steps are the operations of IEEE 754, one at a time, and arithmetic on integers. The functions
are within two units in the last place. A polynomial that is not a Taylor series is a minimax fit,
over the range that its comment gives. A function that has only such a fit takes only float32.
"""
