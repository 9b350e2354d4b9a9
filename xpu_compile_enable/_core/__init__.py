"""What every other folder builds on. Only `torch_private` imports torch."""
