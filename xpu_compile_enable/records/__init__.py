"""What a record of a run holds, and its format on disk. Loads no torch."""
