"""Puts the patches in and takes them out. `ledger` is the way in."""
