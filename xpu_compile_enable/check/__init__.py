"""Compares two records, finds the cause of a difference and words the report. Loads no torch."""
