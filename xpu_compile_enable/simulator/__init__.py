"""The simulated XPU: a device named "xpu" whose kernels are the CPU's, with Intel's faults added.

`install.py` sets it up. `intel.py` lists the facts about Intel's backend that it follows, and
`kernels.py` registers a kernel for each operator by those facts. `native/` is the C++ half, which
holds the device's memory and runs each call. The other modules fill in what torch expects of a GPU.
"""
