"""The route "torch": each primitive in plain tensor operations, with no compiler."""
