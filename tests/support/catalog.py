"""The catalog's rows and samples, as parameters for the tests that hold for every operator."""

import contextlib
import functools

import pytest
import torch
from torch.utils._pytree import tree_map_only

import xpu_compile_enable as xce
from xpu_compile_enable._core.settings import DEVICES
from xpu_compile_enable._core.torch_private import composite_kernel, find_operator, register_kernel
from xpu_compile_enable._core.undo import Undo
from xpu_compile_enable.ops.catalog import FAMILIES
from xpu_compile_enable.ops.family import Composite, Trait
from xpu_compile_enable.runtime.overloads import forms_of

SAMPLES = [(family, sample) for family in FAMILIES for sample in family.module.SAMPLES]
every_sample = pytest.mark.parametrize(
    ("family", "sample"), SAMPLES, ids=[sample.name for _, sample in SAMPLES]
)
every_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)


@contextlib.contextmanager
def watching(family):
    """Turn the plugin off, and list each call of the family's operators: (row, form, args, kwargs).

    This registers kernels, because a dispatch mode would miss the calls that another kernel makes.
    """
    calls, inside, key = [], [], torch._C.DispatchKey.BackendSelect

    def watch(row, form, keyset, *args, **kwargs):
        if not inside:
            calls.append((row, form, *tree_map_only(torch.Tensor, torch.clone, (args, kwargs))))
        inside.append(row)
        try:
            if isinstance(row, Composite):
                return composite_kernel(form.name)(*args, **kwargs)
            return find_operator(form.name).redispatch(keyset.remove(key), *args, **kwargs)
        finally:
            inside.pop()

    xce.disable()
    with Undo() as undo:
        for row in family.operators_on(DEVICES):
            for form in forms_of(row.name):
                watcher = functools.partial(watch, row, form)
                place = "AutogradCPU" if isinstance(row, Composite) else "BackendSelect"
                register_kernel(undo, form.name, place, watcher, with_keyset=True)
        yield calls


@functools.cache
def stock_calls(family, sample):
    """The sample's calls of the family's operators on stock torch, so independent of our code."""
    with watching(family) as calls:
        sample.run("cpu")
    return calls


def has_trait(family, sample, trait):
    """Whether any operator that the sample reaches has the trait."""
    if not any(row.traits & trait for row in family.operators):
        return False
    return any(row.traits & trait for row, *_ in stock_calls(family, sample))


def dtype_with_kernels(family, sample):
    """A type in which the route "auto" launches the sample's kernels, on any GPU."""
    needs_half = has_trait(family, sample, Trait.NEEDS_MATRIX_UNITS)
    return torch.bfloat16 if needs_half else torch.float32


def launches_a_kernel(family, sample):
    return any(Trait.NO_KERNEL not in row.traits for row, *_ in stock_calls(family, sample))


def takes_cudnn(sample, device):
    """The CPU, on which `stock_calls` watches, cannot show this choice of CUDA's."""
    return (sample.name, device) == ("grid_sample aligned", "cuda")


def due(family, sample, device, route, dtype=torch.float32):
    """The operators, without their namespace, that our code must serve for this sample."""
    if sample.without == device:
        pytest.skip(f"torch has no such operator on {device}")
    names = set()
    for row, form, args, kwargs in stock_calls(family, sample):
        inputs = dict(zip(form.names, form.inputs(args, kwargs)))
        wanted = row.runs_on_the_cpu(device) or not row.only_if or row.only_if(inputs)
        if row.devices([device]) and wanted and (route == "triton" or not row.only_for_speed):
            names.add(row.name.partition("::")[2])
    if takes_cudnn(sample, device) and dtype != torch.bfloat16:
        names = {"cudnn_grid_sampler_backward"}
    if not names:
        pytest.skip("the stock kernel serves here")
    return names
