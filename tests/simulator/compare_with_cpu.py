"""Runs torch's own operator samples on the simulated XPU and on the CPU, and prints what differs.

    python compare_with_cpu.py SAMPLES_PER_OPERATOR DTYPE...

It is a program of its own because importing the samples changes torch's global settings.
"""

import faulthandler
import itertools
import random
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

from xpu_compile_enable.testing import simulate_xpu

HONEST_REFUSALS = (
    "limit of the simulator",
    "is not currently implemented for the XPU device",  # Intel's backend lacks it too.
    "from the 'SparseXPU' backend",  # Likewise, before torch 2.6.
    "Could not run 'new_compressed_tensor'",  # torch's own refusal, in older releases.
    "expected tensor_indices_or_sections to be on cpu",  # As on any GPU.
)


def move(value, device):
    if torch.is_tensor(value):
        return value.detach().to(device, copy=True).requires_grad_(value.requires_grad)
    return device if isinstance(value, (str, torch.device)) and str(value) == "cpu" else value


def differentiable(tree):
    return [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf) and leaf.requires_grad]


def gradients(outputs, inputs):
    outputs, inputs = differentiable(outputs), differentiable(inputs)
    found = [None] * len(inputs)
    if outputs and inputs:
        incoming = [output.detach().clone() for output in outputs]
        found = torch.autograd.grad(outputs, inputs, incoming, allow_unused=True, create_graph=True)
    return [torch.zeros_like(x) if grad is None else grad for x, grad in zip(inputs, found)]


def results(operator, sample, device):
    """The output, and its first and second derivatives."""
    inputs = tree_map(lambda value: move(value, device), (sample.input, sample.args, sample.kwargs))
    torch.manual_seed(0)
    output = operator(inputs[0], *inputs[1], **inputs[2])
    first = gradients(output, inputs)
    second = gradients(first, inputs) if operator.supports_gradgrad else ()
    return [leaf for leaf in tree_leaves([output, first, second]) if leaf is not None]


def some_samples(operator, dtype, count):
    if dtype not in operator.supported_dtypes("cpu") or "empty" in operator.name:
        return []
    has_gradient = operator.supports_autograd and dtype in operator.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    samples = operator.sample_inputs("cpu", dtype, requires_grad=has_gradient)
    samples = list(itertools.islice(samples, 10 * count))
    return random.Random(operator.name).sample(samples, min(count, len(samples)))


def main(count, *dtypes):
    faulthandler.enable()
    warnings.simplefilter("ignore")
    simulate_xpu()
    matched = 0
    for operator, dtype in itertools.product(op_db, dtypes):
        tolerance = 0.1 if dtype.endswith("float16") else 1e-3
        for sample in some_samples(operator, getattr(torch, dtype), int(count)):
            try:
                expected = results(operator, sample, "cpu")
            except Exception:  # The CPU cannot run every sample either.
                continue
            try:
                torch.testing.assert_close(
                    results(operator, sample, "xpu"), expected, check_device=False,
                    equal_nan=True, atol=tolerance, rtol=tolerance,
                )  # fmt: skip
                matched += 1
            except (AssertionError, RuntimeError) as error:
                if not any(refusal in str(error) for refusal in HONEST_REFUSALS):
                    print(operator.name, operator.variant_test_name, dtype, *str(error).split())
    print(matched)


if __name__ == "__main__":
    main(*sys.argv[1:])
