"""Which of a line's values is wanted. NaN sorts last."""

import enum


class Rule(enum.IntEnum):
    RANK = 0  # the value that has a given number of values before it
    MEDIAN = 1  # the lower middle value, or the first NaN if there is any
    MEDIAN_OF_NUMBERS = 2  # the lower middle value, with NaN left out


def block_for(length: int) -> int:
    """How many values of a line the kernel takes at once. Shorter lines share a program."""
    return 16 if length <= 32 else 128 if length <= 512 else 1024
