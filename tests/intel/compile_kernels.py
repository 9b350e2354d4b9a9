"""Compiles every kernel launch for Intel GPUs without one, and prints a JSON line for each.

The real launchers run on host tensors, so the signatures and shapes are the ones an XPU gets.
Intel's Triton makes SPIR-V of each, and ocloc makes machine code of that.
"""

import functools
import itertools
import json
import subprocess
import sys
import tempfile
import types
from concurrent.futures import ThreadPoolExecutor

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction, mangle_type
from xpu_compile_enable.ops.boxes import Pooling, Rule
from xpu_compile_enable.ops.kernels import axes, boxes, maxima, sampling, shapes
from xpu_compile_enable.ops.kernels.launching import intel_options
from xpu_compile_enable.ops.sampling import Interpolation, Padding, Sampler

from xpu_compile_enable.ops import examples

DEVICES = ("pvc", "dg2")  # Data Center GPU Max, and Arc A-series
OPTIONS = ("num_warps", "enable_fp_fusion")


def launch_everything():
    """Each variant in float32, and each kernel in both half types. Arc has no float64."""
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        every_variant = dtype == torch.float32
        maps, rois = torch.zeros(2, 64, 9, 11, dtype=dtype), torch.zeros(3, 5)
        rules = [(Rule.ALIGN, False), (Rule.ALIGN, True), (Rule.MEAN, True)]
        rules += [(Rule.MEAN_TO_EDGE, True), (Rule.MAX, False)]
        for rule, sensitive in rules if every_variant else rules[:1]:
            pooling = Pooling(rule, 1.0, 2, 2, position_sensitive=sensitive)
            grad = maps.new_zeros(3, 64 // pooling.planes, 2, 2)
            if rule in (Rule.ALIGN, Rule.MEAN):
                boxes.pool(maps, rois, pooling)
            if rule == Rule.ALIGN and not sensitive:
                last = torch.channels_last
                boxes.pool(maps.to(memory_format=last), rois, pooling)
                boxes.spread(grad.to(memory_format=last), rois, maps.shape, pooling, None)
            if rule != Rule.MEAN:
                boxes.spread(
                    grad, rois, maps.shape, pooling, grad.int() if rule == Rule.MAX else None
                )

        stack, table, _ = examples.EXAMPLES["axes.apply_table"](torch.device("cpu"))
        axes.apply_table(stack.to(dtype), table, dtype)
        maxima.backward(stack.to(dtype), stack.long(), 9, 11)

        variants = list(itertools.product((2, 3), Interpolation, Padding))
        for rank, interpolation, padding in variants if every_variant else variants[:1]:
            if (rank, interpolation) != (3, Interpolation.CUBIC):
                input, grid = maps.new_zeros(2, 32, *[3] * rank), maps.new_zeros(2, 5, rank)
                sampler = Sampler(interpolation, padding, align_corners=rank == 3)
                sampling.backward(maps.new_zeros(2, 32, 5), input, grid, sampler, True, True)
    boxes.shield(torch.zeros(3, 5), 2, 1.0, 1e9)
    in_pixels = Sampler(Interpolation.LINEAR, Padding.ZEROS, False, in_pixels=True)
    sampling.backward(
        *map(torch.zeros, [(2, 3, 5), (2, 3, 3, 3), (2, 5, 2)]), in_pixels, True, True
    )


def recorded_launches():
    """The distinct compiles that those launches ask for, as (source, options)."""
    launches = {}

    def record(kernel, *args, grid, warmup, **keywords):
        options = {name: keywords.pop(name) for name in OPTIONS if name in keywords}
        signature = dict.fromkeys(kernel.arg_names, "constexpr")
        hints = {}
        for parameter, value in zip(kernel.params, args):
            is_tensor = isinstance(value, torch.Tensor)
            scalar = parameter.annotation_type or ("fp32" if isinstance(value, float) else "i32")
            signature[parameter.name] = mangle_type(value) if is_tensor else scalar
            if not parameter.do_not_specialize and (
                is_tensor or (scalar == "i32" and value % 16 == 0)
            ):
                hints[(parameter.num,)] = [["tt.divisibility", 16]]
        source = triton.compiler.ASTSource(kernel, signature, keywords, hints)
        launches[source.hash()] = source, options

    JITFunction.run = record
    launch_everything()
    return launches.values()


def intel_target():
    # The backend builds a SYCL helper only to name the architecture, so answer in its place.
    helper = types.SimpleNamespace(parse_device_arch=lambda _: "pvc")
    compiler = triton.backends.backends["intel"].compiler
    compiler.__init__.__globals__["compile_module_from_src"] = lambda *_: helper
    limits = {"max_num_sub_groups": 64, "max_work_group_size": 1024}
    return GPUTarget("xpu", {"sub_group_sizes": [16, 32], "has_fp64": False, **limits}, 32)


def build(spirv, device):
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/kernel.spv", "wb") as file:
            file.write(spirv)
        command = ["ocloc", "compile", "-spirv_input", "-file", "kernel.spv", "-device", device]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return {"device": device, "built": result.returncode == 0, "log": result.stdout + result.stderr}


def main(overrides="{}"):
    """`overrides` replaces launch shapes, as JSON. Then only those kernels are built."""
    overrides = json.loads(overrides)
    shapes.BY_DEVICE["cpu"] = {**shapes.BY_DEVICE["xpu"], **overrides}
    target = intel_target()
    for source, options in recorded_launches():
        name = source.name.lstrip("_")
        if name in overrides or not overrides:
            spirv = triton.compile(source, target=target, options=options | intel_options()).asm[
                "spv"
            ]
            constants = {
                source.fn.arg_names[index]: value for (index,), value in source.constants.items()
            }
            with ThreadPoolExecutor() as pool:
                for report in pool.map(functools.partial(build, spirv), DEVICES):
                    print(
                        json.dumps({"kernel": name, "constants": str(constants), **report}),
                        flush=True,
                    )


if __name__ == "__main__":
    main(*sys.argv[1:])
