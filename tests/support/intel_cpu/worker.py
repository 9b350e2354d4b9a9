"""Runs kernels in another process, so that hitting a guard page fails only one test."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path


class KernelError(AssertionError):
    """Not a RuntimeError, which the code under test might take as a reason for another route."""


class Worker:
    def __init__(self):
        self._process = None
        atexit.register(self._stop)

    def run(self, **launch):
        """The contents of the launch's buffers after it has run."""
        self._process = self._process or _start()
        stage = "starting"
        try:
            pickle.dump(launch, self._process.stdin)
            self._process.stdin.flush()
            while isinstance(reply := pickle.load(self._process.stdout), str):
                stage = reply
        except (EOFError, BrokenPipeError):
            status = self._stop()
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise KernelError(f"Kernel {launch['name']} died of {cause} while {stage}") from None
        except BaseException:  # A late reply must not pass for the next launch's reply.
            self._process.kill()
            self._stop()
            raise
        return reply

    def _stop(self):
        process, self._process = self._process, None
        if process:
            process.communicate()
            return process.returncode
        return None


def _start():
    environment = {
        **os.environ,
        "OCL_ICD_VENDORS": f"{sys.prefix}/lib/libintelocl.so",  # Its .icd file has a dead path.
        "CL_CONFIG_CPU_O0_VECTORIZATION": "True",  # Sub-groups are vectors, even unoptimised.
        "CL_CONFIG_CPU_TARGET_ARCH": "core-avx2",  # So that every machine runs the same code.
        # With AVX2, this step of LLVM's overflows the stack on attention's long matrix products.
        "CL_CONFIG_LLVM_OPTIONS": "-combiner-disabled",
    }
    program = Path(__file__).with_name("opencl.py")
    return subprocess.Popen(
        [sys.executable, program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
    )
