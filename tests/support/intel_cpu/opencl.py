"""The worker's program: it reads launches from its input, and runs them on Intel's CPU runtime.

The worker reports each stage of a launch beforehand, so that a crash can be explained. Its last
reply to a launch is the contents of the buffers.
"""

import contextlib
import ctypes
import functools
import os
import pickle
import resource
import sys
import warnings

import pyopencl as cl
from guard_pages import guarded
from spirv import for_the_cpu

OVERRUNS = {
    "start": "running with guard pages before its tensors: it may reach before the start of one",
    "end": "running with guard pages after its tensors: it may reach past the end of one",
}


@functools.cache
def context():
    return cl.Context(cl.get_platforms()[0].get_devices())


@functools.cache
def queue():
    return cl.CommandQueue(context())


@functools.cache
def build(name, spirv):
    program = cl.Program(context(), for_the_cpu(spirv))
    # Triton has optimised the code already. Doing so again makes the build four times as long.
    return cl.Kernel(program.build("-cl-opt-disable"), name)


def pointer(address):
    return cl.SVM(ctypes.c_char.from_address(address))


def run(report, name, spirv, grid, warps, lanes, local_bytes, buffers, arguments):
    report("being built")
    kernel, group = build(name, spirv), (warps * lanes, 1, 1)
    width = cl.kernel_sub_group_info.MAX_SUB_GROUP_SIZE_FOR_NDRANGE
    if kernel.get_sub_group_info(queue().device, width, group) != lanes:
        sys.exit(f"The runtime did not give {name} sub-groups of {lanes}")
    for side, stage in OVERRUNS.items():
        report(stage)
        with contextlib.ExitStack() as stack:
            starts = [stack.enter_context(guarded(data, side)) for data in buffers]
            values = [pointer(starts[a[0]] + a[1]) if type(a) is tuple else a for a in arguments]
            if local_bytes:
                values.append(cl.LocalMemory(local_bytes))
            for index, value in enumerate(values):
                kernel.set_arg(index, value)
            size = (grid[0] * group[0], *grid[1:])
            cl.enqueue_nd_range_kernel(queue(), kernel, size, group).wait()
            results = [ctypes.string_at(start, len(data)) for start, data in zip(starts, buffers)]
    report(results)


def main():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore", cl.CompilerWarning)  # Every build has a log.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a kernel prints must not mix with the replies.

    def report(reply):
        pickle.dump(reply, replies)
        replies.flush()

    while sys.stdin.buffer.peek(1):
        run(report, **pickle.load(sys.stdin.buffer))


if __name__ == "__main__":
    main()
