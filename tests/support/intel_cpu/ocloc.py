"""Intel's offline compiler, which builds SPIR-V for a family of GPUs."""

import subprocess
import tempfile
from pathlib import Path


def build(spirv, family, flags=""):
    """The compiler's log, which mentions any spill of registers."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.spv").write_bytes(spirv)
        command = ["ocloc", "compile", "-spirv_input", "-file", "kernel.spv", "-device", family]
        command += ["-options", flags] if flags else []
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr
