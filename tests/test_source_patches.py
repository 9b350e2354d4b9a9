"""The diffs in patches/ fix a copy of torch and torchvision, with the plugin off."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import torch
import torchvision
from support.package_copies import copy_package

PATCHES = sorted((Path(__file__).parents[1] / "patches").glob("*.patch"))

OBSERVE = """
    import json, torch, torchvision
    from torch._dynamo import utils
    from torch.utils._content_store import hash_storage
    from xpu_compile_enable.testing import simulate_xpu

    simulate_xpu()
    utils.has_triton = lambda: True
    torch.use_deterministic_algorithms(True)

    def hashes_tell_contents_apart():
        storages = [torch.full((4,), value, device="xpu").untyped_storage() for value in (1, 1, 2)]
        first, same, other = map(hash_storage, storages)
        return first == same != other

    def roi_align_compiles_and_is_right():
        gradients = []
        for device in ("cpu", "xpu"):
            features = torch.ones(1, 2, 8, 8, device=device, requires_grad=True)
            boxes = torch.tensor([[0, 1, 1, 6, 5.0]], device=device)
            output = torchvision.ops.roi_align(features, boxes, 2, 1.0, 2)
            gradients.append(torch.autograd.grad(output.sum(), features)[0].cpu())
        return "Compiled" in type(output.grad_fn).__name__ and torch.allclose(*gradients)

    def outcome(function):
        try:
            return function()
        except Exception as error:
            return str(error)

    print(json.dumps([
        utils.is_compile_supported("xpu"),
        outcome(hashes_tell_contents_apart),
        outcome(roi_align_compiles_and_is_right),
    ]))
"""


@pytest.mark.skipif(torch.__version__ >= "2.7", reason="the patches are for torch 2.4 to 2.6")
def test_one_patch_is_not_enough_and_all_three_are(xpu, run_python, tmp_path):
    packages = tmp_path / "packages"
    touched = [re.search(r"^\+\+\+ b/(.*)", patch.read_text(), re.M)[1] for patch in PATCHES]
    for package in (torch, torchvision):
        copy_package(package, packages, editable=touched)

    def observe_with(patches):
        subprocess.run(["git", "apply", *patches], cwd=packages, check=True)
        environment = {"PYTHONPATH": str(packages), "XPU_COMPILE_ENABLE": "0"}
        return json.loads(run_python(OBSERVE, env=environment).stdout)

    first = [patch for patch in PATCHES if "is_compile_supported" in patch.name]
    supported, hashing, roi_align = observe_with(first)
    assert (supported, hashing) == (True, "unhandled device type xpu")
    if torch.__version__ >= "2.6":
        assert "roi_align_backward_kernel_xpu does not have a deterministic" in roi_align
    else:
        assert roi_align is False  # Intel falls back to the CPU

    assert observe_with(patch for patch in PATCHES if patch not in first) == [True, True, True]
