"""Starts a program, seeds it and follows its processes. Loads no torch."""
