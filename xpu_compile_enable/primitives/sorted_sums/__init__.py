"""Sort the terms by destination, then add up each destination's in that order.

The other primitives build on both forms. One sort serves all channels, so it suits wide rows.
"""
