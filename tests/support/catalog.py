"""The catalog's rows and samples, as parameters for the tests that hold for every operator."""

import functools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from xpu_compile_enable._engine.overloads import forms_of
from xpu_compile_enable.ops.catalog import FAMILIES

SAMPLES = [(family, sample) for family in FAMILIES for sample in family.module.SAMPLES]
every_sample = pytest.mark.parametrize(
    ("family", "sample"), SAMPLES, ids=[sample.name for _, sample in SAMPLES]
)
every_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)


class Calls(TorchDispatchMode):
    """Records the calls of a family's operators, as (row, form, args, kwargs)."""

    def __init__(self, family):
        super().__init__()
        self.forms = {f.name: (row, f) for row in family.operators for f in forms_of(row.name)}
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.name() in self.forms:
            copies = [a.detach().clone() if torch.is_tensor(a) else a for a in args]
            self.calls.append((*self.forms[operator.name()], tuple(copies), kwargs or {}))
        return operator(*args, **(kwargs or {}))


@functools.cache
def stock_calls(family, sample):
    """What the sample asks of the family, seen on stock torch: so not from what our code did."""
    with Calls(family) as seen:
        sample.run("cpu")
    return seen.calls


def due(family, sample, device, route):
    """The operators, without their namespace, that our code must serve for this sample."""
    if sample.without == device:
        pytest.skip(f"torch has no such operator on {device}")
    names = set()
    for row, form, args, kwargs in stock_calls(family, sample):
        inputs = dict(zip(form.names, form.inputs(args, kwargs)))
        wanted = row.runs_on_the_cpu(device) or not row.only_if or row.only_if(inputs)
        if row.devices([device]) and wanted and (route == "triton" or not row.for_speed):
            names.add(row.name.partition("::")[2])
    if sample.name == "ctc_loss":  # under a dispatch mode, torch takes the other overload
        names = {"_ctc_loss_backward"}
    if (sample.name, device) == ("grid_sample aligned", "cuda"):
        names = {"cudnn_grid_sampler_backward"}
    if not names:
        pytest.skip("the stock kernel serves here")
    return names
