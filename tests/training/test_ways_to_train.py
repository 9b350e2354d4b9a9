"""A thin Mask R-CNN, trained in the ways that people train, on the simulated XPU."""

import math
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.slow


def test_mixed_precision(repeatable_report_of):
    report = repeatable_report_of("mixed_precision.py")
    # Each dtype went its own way, and GradScaler skipped no step.
    assert len({weights for run in report.values() for weights in run["weights"]}) == 9
    assert all(math.isfinite(loss) for run in report.values() for loss in run["losses"])


def test_activation_checkpointing_changes_no_bit(report_of):
    report = report_of("checkpointing.py")
    assert report["checkpointed"]["forward_passes"] == 2 * report["plain"]["forward_passes"]
    assert report["checkpointed"]["weights"] == report["plain"]["weights"]


def test_loader_workers_change_no_bit(report_of):
    report = report_of("loader_workers.py")
    assert report["fork"] == report["spawn"] == report["none"]


def test_compiling_the_whole_model_adds_no_graph_break(report_of):
    stock = report_of("compiled_model.py", "off", plugin=False)
    ours = report_of("compiled_model.py", "on")
    assert ours["graphs"] > 0
    assert ours["graph_breaks"] <= stock["graph_breaks"]
    assert ours["loss"] == pytest.approx(stock["loss"], rel=1e-5)


def test_data_parallel_ranks_agree_with_each_other_and_with_stock(launch, tmp_path):
    def ranks(plugin):
        launch(
            "from torch.distributed.run import main; main()",
            *("--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"),
            *("--local-addr=127.0.0.1", str(Path(__file__).parent / "scripts/data_parallel.py")),
            plugin=plugin,
            XPU_COMPILE_ENABLE_DEVICES="cpu",
            GLOO_SOCKET_IFNAME="lo",
        )
        return [torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2)]

    (stock, _), (first, second) = ranks(plugin=False), ranks(plugin=True)
    assert first["plugin_ran"] and second["plugin_ran"] and not stock["plugin_ran"]
    torch.testing.assert_close(first["gradients"], second["gradients"], rtol=0, atol=0)
    torch.testing.assert_close(first["gradients"], stock["gradients"])
