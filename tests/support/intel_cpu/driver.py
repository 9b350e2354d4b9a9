"""The driver that Triton 3.3 calls to load and launch a kernel."""

import functools
import threading

import numpy as np
import torch
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import mangle_type

from .spans import Spans
from .worker import Worker

SCALAR_TYPES = {
    "i1": np.int8, "i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64,
    "u1": np.uint8, "u8": np.uint8, "u16": np.uint16, "u32": np.uint32, "u64": np.uint64,
    "fp32": np.float32, "fp64": np.float64,
}  # fmt: skip

GPU = {
    "sub_group_sizes": [16, 32],
    "max_num_sub_groups": 64,
    "max_work_group_size": 1024,
    "has_fp64": True,
}


class Driver:
    """`launched` lists the kernels' names in order. `binaries` maps a hash to (name, SPIR-V)."""

    def __init__(self):
        self.launched = []
        self.binaries = {}
        self.utils = self
        self._worker = Worker()
        self._lock = threading.Lock()  # Backward passes launch from autograd's thread.

    def get_current_device(self):
        return 0

    def get_active_torch_device(self):
        return torch.device("xpu", 0)

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("xpu", GPU, 32)

    def get_device_properties(self, device):
        return {"max_shared_mem": 64 * 1024}

    def load_binary(self, name, spirv, shared, build_flags, device):
        """Builds nothing yet. Triton passes the second result, the SPIR-V, to each launch."""
        return name, spirv, 0, 0

    def launcher_cls(self, source, metadata):
        return functools.partial(self._launch, source)

    def _launch(self, source, x, y, z, stream, spirv, metadata, info, on_enter, on_exit, *values):
        parameters = list(zip(source.signature.items(), values, strict=True))
        for index, ((name, kind), value) in enumerate(parameters):
            if problem := _misfit(source, index, kind, value):
                raise ValueError(f"Argument {name} of kernel {metadata.name} {problem}")
        passed = [(kind, value) for (_, kind), value in parameters if kind != "constexpr"]
        with self._lock:
            self.launched.append(metadata.name)
            self.binaries[metadata.hash] = metadata.name, spirv
            if x * y * z:
                self._run(spirv, metadata, (x, y, z), passed)

    def _run(self, spirv, metadata, grid, passed):
        spans = Spans([value for kind, value in passed if kind.startswith("*")])
        arguments = [
            spans.locate(value) if kind.startswith("*") else SCALAR_TYPES[kind](value)
            for kind, value in passed
        ]
        spans.write(
            self._worker.run(
                name=metadata.name,
                spirv=spirv,
                grid=grid,
                warps=metadata.num_warps,
                lanes=metadata.threads_per_warp,
                local_bytes=metadata.shared,
                buffers=spans.read(),
                arguments=arguments,
            )
        )


def _misfit(source, index, kind, value):
    """Which of the compiler's assumptions `value` breaks, if any. A direct launch checks none."""
    if kind == "constexpr":
        constant = source.constants[(index,)]
        return None if constant == value else f"is {value}, but was compiled as {constant}"
    if kind.startswith("*"):
        if not (torch.is_tensor(value) and value.is_xpu):
            return "is not an xpu tensor"
        as_bits = kind == f"*i{8 * value.itemsize}"  # a plan does not view a tensor as integers
        if not as_bits and mangle_type(value) != kind.replace("*k", "*"):
            return f"is {value.dtype}, but was compiled as {kind}"
        value = value.data_ptr()
    divisor = dict(source.attrs.get((index,), ())).get("tt.divisibility")
    return f"was compiled as a multiple of {divisor}" if divisor and value % divisor else None
