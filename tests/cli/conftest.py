import subprocess
import sys

import pytest
from support.user_environment import user_environment


@pytest.fixture
def command(tmp_path):
    """Run `xpu-compile-enable ...` in a folder of its own, with these environment variables."""

    def run(*arguments, python_options=(), **variables):
        return subprocess.run(
            [sys.executable, *python_options, "-m", "xpu_compile_enable", *arguments],
            env=user_environment(**variables),
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    return run
