"""The environment of a user's shell, without what conftest.py sets for this process."""

import os


def user_environment(**variables):
    ours = ("XPU_COMPILE_ENABLE", "TRITON_INTERPRET")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return {**inherited, **variables}
