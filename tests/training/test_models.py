"""The benchmarks' models, small, on the simulated XPU."""

import json
from pathlib import Path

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
    "basic_unet": "nll_loss2d_forward",
    "voxelmorph": "grid_sampler_3d_backward_xpu",
    "crnn": "ctc_loss_backward",
    "segnet": "max_unpooling2d_forward",
}


@pytest.fixture
def outcomes(report_of):
    pytest.importorskip("transformers")
    pytest.importorskip("scipy")
    pytest.importorskip("monai")
    return lambda determinism, **how: report_of("whole_models.py", determinism, *STOPPED_BY, **how)


@pytest.mark.slow
def test_stock_stops_each_model_under_determinism(outcomes):
    for name, outcome in outcomes("on", plugin=False).items():
        assert STOPPED_BY[name] in outcome
        assert "does not have a deterministic implementation" in outcome


@pytest.mark.slow
@pytest.mark.parametrize(
    ("determinism", "plugin"), [("on", True), pytest.param("off", False, marks=pytest.mark.weekly)]
)
def test_two_processes_agree_with_the_plugin_and_not_without(determinism, plugin, outcomes):
    first, second = (outcomes(determinism, plugin=plugin) for _ in range(2))
    assert not [outcome for outcome in first.values() if outcome.startswith("error")]
    # SegNet's kernels raise under determinism, but none of them varies on these inputs.
    agreeing = {name for name in first if first[name] == second[name]}
    assert agreeing == (set(first) if plugin else {"segnet"})


@pytest.mark.skipif(torch.__version__ >= "2.12", reason="Intel's reflection padding then repeats")
def test_a_cyclegan_generator(report_of):
    def outcome(plugin):
        return report_of("whole_models.py", "on", "cyclegan_generator", plugin=plugin)[
            "cyclegan_generator"
        ]

    assert "reflection_pad2d_backward" in outcome(plugin=False)
    first, second = outcome(plugin=True), outcome(plugin=True)
    assert first == second and not first.startswith("error")


@pytest.mark.slow
@pytest.mark.weekly
def test_the_benchmark_prints_its_result(launch):
    script = Path(__file__).parents[2] / "benchmarks" / "training.py"
    run_it = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    result = launch(run_it, "--device=cpu", "--small", "--steps=3", "--models=segnet")
    name, _, record = result.stdout.splitlines()[-1].partition(" ")
    assert (name, json.loads(record)["weights"]["ours"]) == ("segnet", "identical")
