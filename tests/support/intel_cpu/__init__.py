"""Runs the SPIR-V that Intel's Triton makes on Intel's OpenCL runtime for CPUs.

That runtime has sub-groups, local memory, barriers and atomics, so a kernel runs with the launch
settings that it has on an XPU. This shows that the compiled code computes the right values and
stays inside its tensors. It cannot show what a GPU's own compiler or arithmetic do, nor its races.

It needs triton-xpu in place of triton, and pyopencl, intel-opencl-rt and intel-cmplr-lib-rt.
"""

import functools
import os
import types

import torch

from xpu_compile_enable.testing import simulate_xpu


@functools.cache
def install():
    """Have Triton launch on the simulated XPU, and return the driver that does it.

    Call it before any kernel is defined, and before the process's first `backward()`.
    """
    os.environ["TRITON_INTERPRET"] = "0"
    os.environ.setdefault("TRITON_DISABLE_LINE_INFO", "1")  # Builds are faster without it.
    import triton

    from xpu_compile_enable.runtime import matrix_units

    from .driver import GPU, Driver

    simulate_xpu()
    # With matrix units, the route "auto" takes the products' kernels. Here they are scalar code.
    properties = types.SimpleNamespace(**vars(torch.xpu.get_device_properties(0)) | GPU)
    matrix_units._driver_finds_them = lambda device: True
    torch.xpu._get_device_properties = lambda index: properties
    # The backend compiles a SYCL program just to name the GPU. Without a name it does not consult
    # ocloc either, so the SPIR-V is the same on every machine.
    nameless = types.SimpleNamespace(parse_device_arch=lambda architecture: "")
    backend_module = triton.backends.backends["intel"].compiler.__init__.__globals__
    backend_module["compile_module_from_src"] = lambda source, name: nameless
    driver = Driver()
    triton.runtime.driver.set_active(driver)
    return driver
