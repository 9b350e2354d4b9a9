"""What a program does outside torch's operators that may explain a difference between two runs.

A clue never decides the verdict. It only names the source of a difference that was found.
"""
