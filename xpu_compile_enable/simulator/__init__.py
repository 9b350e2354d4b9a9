"""The simulated XPU, and the facts about Intel's backend that it follows. See `install`."""
