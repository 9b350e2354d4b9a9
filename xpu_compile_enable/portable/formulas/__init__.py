"""The plain form of each operator, which defines its bits.

A formula is ordinary tensor code, and runs with the portable mode on. So each operator that it
calls is served by the table in turn: `x / 3` is a true division on any device, and `x.sum()` does
not depend on the order of its terms. A step that has no portable form raises.
"""
