"""Deterministic operators. Private, and unaware of patching."""
