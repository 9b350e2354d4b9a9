"""The benchmarks' models, small, on the simulated XPU."""

import importlib.util

import pytest
import torch

# The first operator at which stock torch stops each model.
STOPPED_BY = {
    "keypoint_rcnn": "roi_align_backward_kernel_xpu",
    "deeplabv3": "nll_loss2d_forward",
    "lraspp": "nll_loss2d_forward",
    "rt_detr": "grid_sampler_2d_backward_xpu",
    "deformable_detr": "grid_sampler_2d_backward_xpu",
    "s3d": "avg_pool3d_backward_xpu",
    "crnn": "ctc_loss_backward",
    "segnet": "max_unpooling2d_forward",
    "basic_unet": "nll_loss2d_forward",
    "voxelmorph": "grid_sampler_3d_backward_xpu",
}
OF_MONAI = {"basic_unet", "voxelmorph"}  # it needs TorchScript, which torch 2.16 lacks


@pytest.mark.slow
@pytest.mark.parametrize("library", ["transformers", "monai"])
def test_models_stop_or_vary_on_stock_and_repeat_with_the_plugin(library, report_of):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")
    names = [name for name in STOPPED_BY if (name in OF_MONAI) == (library == "monai")]
    first, second = (report_of("whole_models.py", *names) for _ in range(2))
    for name in names:
        assert STOPPED_BY[name] in first[name]["stock"]
        assert "does not have a deterministic implementation" in first[name]["stock"]
        assert first[name]["ours"] == second[name]["ours"] and "error" not in first[name]["ours"]
        # SegNet's kernels raise under determinism, but none of them varies on these inputs.
        assert (first[name]["off"] == second[name]["off"]) == (name == "segnet")


@pytest.mark.skipif(torch.__version__ >= "2.12", reason="Intel's reflection padding then repeats")
def test_a_cyclegan_generator(report_of):
    name = "cyclegan_generator"
    first, second = (report_of("whole_models.py", name)[name] for _ in range(2))
    assert "reflection_pad2d_backward" in first["stock"]
    assert first["ours"] == second["ours"] and "error" not in first["ours"]
