"""Sort the terms by destination, then add up each destination's terms in that order.

One sort serves all channels, so this suits wide rows. No operator calls it directly: the other
primitives import `plain` or `triton`, whichever matches their own form.
"""
