"""The benchmarks' models, small, on the simulated XPU."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

# The first operator at which stock torch stops each model.
STOPPED_BY = {
    "keypoint_rcnn": "roi_align_backward_kernel_xpu",
    "deeplabv3": "nll_loss2d_forward",
    "lraspp": "nll_loss2d_forward",
    "rt_detr": "grid_sampler_2d_backward_xpu",
    "deformable_detr": "grid_sampler_2d_backward_xpu",
}


@pytest.fixture
def outcomes(report_of):
    pytest.importorskip("transformers")
    pytest.importorskip("scipy")
    return lambda determinism, **how: report_of("whole_models.py", determinism, *STOPPED_BY, **how)


def test_stock_stops_each_model_under_determinism(outcomes):
    for name, outcome in outcomes("on", plugin=False).items():
        assert STOPPED_BY[name] in outcome
        assert "does not have a deterministic implementation" in outcome


@pytest.mark.parametrize(("determinism", "plugin"), [("on", True), ("off", False)])
def test_two_processes_agree_with_the_plugin_and_not_without(determinism, plugin, outcomes):
    first, second = (outcomes(determinism, plugin=plugin) for _ in range(2))
    assert not [outcome for outcome in first.values() if outcome.startswith("error")]
    assert {name: first[name] == second[name] for name in first} == dict.fromkeys(first, plugin)


def test_the_benchmark_prints_its_table(launch):
    script = Path(__file__).parents[2] / "benchmarks" / "training.py"
    run_it = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    result = launch(run_it, "--device=cpu", "--small", "--steps=3", "--models=lraspp")
    name, *_, ours = result.stdout.splitlines()[-1][2:-2].split(" | ")
    assert (name, ours) == ("lraspp", "identical")
    assert result.stdout.count('"deterministic": "on"') == 2
