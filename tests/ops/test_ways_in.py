"""The patches reach every way of calling an operator, and stay out of everything else."""

import collections
import functools
import inspect
import re
import sys

import pytest
import torch
import torch.nn.functional as F
from support.boxes import scattered_boxes
from support.comparing import Ours, assert_close, both_passes, determinism, leaf, noise, serves
from torch.utils.flop_counter import FlopCounterMode
from torchvision import ops

import xpu_compile_enable as xce

needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="torch has no TorchScript"
)
MAPS, BOXES = leaf(noise(2, 4, 8, 12).float()), scattered_boxes(5, 2, 8, 12, torch.float32)


in_everything = serves(
    "roi_align", "ps_roi_align", "ps_roi_pool", "roi_pool", "deform_conv2d", "nll_loss2d_forward",
    "median.dim", "index_reduce",
)  # fmt: skip
in_its_backward = serves(
    "_roi_align_backward", "_ps_roi_align_backward", "_ps_roi_pool_backward", "_roi_pool_backward",
    "_deform_conv2d_backward", "grid_sampler_2d_backward", "_adaptive_avg_pool2d_backward",
    "adaptive_max_pool2d_backward", "upsample_bilinear2d_backward", "upsample_bicubic2d_backward",
    "_upsample_bilinear2d_aa_backward", "max_pool3d_with_indices_backward", "avg_pool3d_backward",
    "reflection_pad1d_backward", "replication_pad2d_backward", "put_",
)  # fmt: skip


def everything(maps, boxes):
    """Most of the patched operators once, in a form that TorchScript takes."""
    grid, target = maps[:, :2].permute(0, 2, 3, 1) / 2, (maps[:, 0] > 0).long()
    results = [
        ops.roi_align(maps, boxes, [2, 2], 1.0, 2),
        ops.ps_roi_align(maps, boxes, 2, 1.0, 2),
        ops.ps_roi_pool(maps, boxes, 2),
        ops.roi_pool(maps, boxes, [2, 2]),
        ops.deform_conv2d(maps, maps[:, :2], maps[:, :, :1, :1]),
        F.grid_sample(maps, grid, align_corners=False),
        F.cross_entropy(maps, target),
        F.adaptive_avg_pool2d(maps, [3, 5]),
        F.adaptive_max_pool2d(maps, [3, 5]),
        F.interpolate(maps, [11, 13], mode="bilinear"),
        F.interpolate(maps, [11, 13], mode="bicubic"),
        F.interpolate(maps, [3, 5], mode="bilinear", antialias=True),
        F.max_pool3d(maps, [2, 3, 3], [1, 2, 2]),
        F.avg_pool3d(maps, [2, 3, 3], [1, 2, 2]),
        F.pad(maps[0], [2, 3], mode="reflect"),
        torch.ops.aten.replication_pad2d(maps, [2, 3, -1, 1]),
        maps.median(1)[0],
        maps.index_reduce(1, target[0, 0, :4], maps, "mean"),
        maps.take(target),
    ]
    return torch.cat([result.flatten() for result in results])


def assert_same_as_eager(ours, function, eager=everything, boxes=BOXES):
    expected = both_passes(eager, (MAPS, boxes), torch.Tensor.double, torch.float32)
    first, second = (ours.both_passes(function, MAPS, boxes) for _ in range(2))
    for actual, again, reference in zip(first, second, expected):
        assert_close(actual, reference)
        assert torch.equal(actual, again)


def test_the_decomposition_of_interpolate_keeps_its_integers(xpu):
    if torch.__version__ < (2, 5):
        pytest.skip("it takes XPU from torch 2.5")
    image = torch.arange(16, dtype=torch.int32).view(1, 1, 4, 4).to(xpu)
    with determinism():
        expected = F.interpolate(image, 7, mode="bilinear")
        xce.enable()
        assert torch.equal(F.interpolate(image, 7, mode="bilinear"), expected)


def test_torch_func_keeps_the_python_path_that_it_can_differentiate(xpu, monkeypatch):
    if torch.__version__ < (2, 7):
        pytest.skip("torchvision's gate lists XPU from 0.22")
    module = sys.modules["torchvision.ops.roi_align"]
    monkeypatch.setattr(torch._dynamo.utils, "has_triton", lambda: True)
    monkeypatch.setattr(module, "_roi_align", inspect.unwrap(module._roi_align))  # uncompiled
    xce.enable()
    with determinism():
        grad = torch.func.grad(lambda x: ops.roi_align(x, BOXES.to(xpu), 1, 0.5, 2).sum())(
            MAPS.to(xpu)
        )
    assert grad.sum().item() == pytest.approx(len(BOXES) * MAPS.shape[1])


@serves("_adaptive_avg_pool2d_backward")
def test_under_the_python_dispatcher(gpu):
    with torch._dispatch.python.enable_python_dispatcher():
        pool = functools.partial(F.adaptive_avg_pool2d, output_size=3)
        assert_same_as_eager(gpu, lambda x, _: pool(x), lambda x, _: pool(x))


def test_torchvisions_python_alerts_are_silenced_only_for_cuda(deterministic):
    """From 0.27 it raises for CUDA tensors before it calls the backward that we replace."""
    source = inspect.getsource(pytest.importorskip("torchvision._autograd_registrations"))
    names = re.findall(r'alert_not_deterministic\("(\w+)"\)', source)
    assert len(names) == 5

    def raises(name):
        try:
            torch._prims_common.alert_not_deterministic(name)
        except RuntimeError:
            return True
        return False

    xce.enable(devices="xpu")
    assert all(map(raises, names))
    xce.enable(devices="cuda")
    assert not any(map(raises, names))
    assert raises("some_other_kernel")


def multi_scale(maps, boxes):
    features = collections.OrderedDict(fine=maps, coarse=maps[:, :, ::2, ::2])
    pool = ops.MultiScaleRoIAlign(list(features), 2, 2, canonical_scale=3, canonical_level=1)
    return pool(features, [boxes[:3, 1:], boxes[3:, 1:]], [(8, 12)] * 2)


@pytest.mark.parametrize(
    "way",
    [
        functools.partial(ops.roi_align, output_size=2),
        ops.RoIAlign(2, 1.0, 2),
        multi_scale,
        lambda maps, boxes: torch.ops.torchvision.roi_align(maps, boxes, 1.0, 2, 2, 2, False),
    ],
    ids=["function", "module", "multi-scale", "operator"],
)
@serves("roi_align", "_roi_align_backward")
def test_every_way_to_roi_align(gpu, way):
    assert_same_as_eager(gpu, way, eager=way)


def test_roi_align_after_intel_registers_its_kernels(xpu, run_python):
    run_python(
        """
        import torch, torchvision
        import xpu_compile_enable as xce
        from xpu_compile_enable.testing import simulate_xpu

        simulate_xpu()
        xce.enable(route="torch")
        maps = torch.ones(1, 1, 4, 4, device="xpu", requires_grad=True)
        boxes = torch.tensor([[0, 0, 0, 3, 3.0], [0, torch.nan, 0, 3, 3]], device="xpu")
        assert not torch._C._dispatch_has_kernel_for_dispatch_key("torchvision::nms", "XPU")
        torchvision.ops.nms(boxes[:1, 1:], boxes[:1, 0], 0.5)
        assert torch._C._dispatch_has_kernel_for_dispatch_key("torchvision::nms", "XPU")
        torch.use_deterministic_algorithms(True)
        output = torchvision.ops.roi_align(maps, boxes, 1)
        output.sum().backward()
        assert output.isnan().flatten().tolist() == [False, True]  # only ours does this
        assert abs(maps.grad.sum().item() - 1) < 1e-6
        """
    )


@in_everything
def test_inference_mode_gets_the_same_bits(gpu):
    arguments = MAPS.detach().to(gpu.device), BOXES.to(gpu.device)
    with gpu.running():
        expected = everything(*arguments)
    with gpu.running(), torch.inference_mode():
        assert torch.equal(everything(*arguments), expected)


@in_everything
@in_its_backward
def test_under_a_dispatch_mode(gpu):
    with FlopCounterMode(display=False):
        assert_same_as_eager(gpu, everything)


@needs_torchscript
@in_everything
@in_its_backward
def test_torchscript(gpu):
    xce.enable(devices=gpu.device)
    scripted = torch.jit.script(everything)
    for _ in range(2):  # TorchScript rewrites its graph after the first calls, and so its own sums
        gpu.both_passes(scripted, MAPS, BOXES)
    assert_same_as_eager(gpu, scripted)


@in_everything
def test_compile_in_one_graph(gpu):
    assert_same_as_eager(gpu, torch.compile(everything, fullgraph=True, backend="aot_eager"))


@pytest.mark.slow
@serves("roi_align", "_roi_align_backward", "grid_sampler_2d_backward")
def test_inductor(plain):
    assert_same_as_eager(plain._replace(route="auto"), torch.compile(everything, fullgraph=True))


@pytest.mark.slow
@serves("roi_align", "_roi_align_backward")
def test_inductor_compiles_once_for_any_box_count(plain):
    def head(maps, boxes):
        return ops.roi_align(maps * 2, boxes, 2, aligned=True).tanh()

    compiled = torch.compile(head, fullgraph=True, dynamic=True)
    assert_same_as_eager(
        plain._replace(route="auto"), compiled, head, scattered_boxes(7, 2, 8, 12).float()
    )
    with torch._dynamo.config.patch(error_on_recompile=True):
        for count in (2, 3, 37):
            boxes = scattered_boxes(count, 2, 8, 12).float()
            assert_same_as_eager(plain._replace(route="auto"), compiled, head, boxes)


def saved_by_script(module, arguments, path):
    torch.jit.script(module).save(path)


def saved_by_trace(module, arguments, path):
    torch.jit.trace(module, arguments).save(path)


def saved_by_export(module, arguments, path):
    torch.export.save(torch.export.export(module, arguments), path)


def test_saved_models_load_without_the_plugin(run_python, tmp_path):
    savers = [saved_by_export] + [saved_by_script, saved_by_trace] * hasattr(torch.jit, "script")
    module, arguments = ops.RoIAlign(2, 1.0, 2), (MAPS.detach(), BOXES)
    with Ours("cpu", "auto", ("roi_align",)).running():
        torch.save((arguments, module(*arguments)), tmp_path / "example.pt")
        for save in savers:
            save(module, arguments, str(tmp_path / f"{save.__name__}.pt2"))
    result = run_python(
        """
        import glob, torch, torchvision

        arguments, expected = torch.load("example.pt")
        for path in glob.glob("*.pt2"):
            model = torch.export.load(path).module() if "export" in path else torch.jit.load(path)
            torch.testing.assert_close(model(*arguments), expected)
            print(path)
        assert not hasattr(torch.ops.xpu_compile_enable, "roi_align")
        """,
        env={"XPU_COMPILE_ENABLE": "0"},
    )
    assert len(result.stdout.split()) == len(savers)
