"""Mask R-CNN FPN and Faster R-CNN C4, in float32 and bfloat16, on the simulated XPU."""

import json
from pathlib import Path

import pytest

pytest.importorskip("detectron2.modeling")
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("xpu")]

SCRIPT = Path(__file__).with_name("train_zoo_models.py").read_text()


def test_stock_fails(run_python):
    result = run_python(SCRIPT, env={"XPU_COMPILE_ENABLE": "0"}, check=False)
    assert "get_event_storage() has to be called inside" in result.stderr


def test_two_processes_reach_identical_weights_with_or_without_a_storage(run_python):
    outside, inside = (
        json.loads(run_python(SCRIPT, args=args).stdout) for args in ([], ["--in-storage"])
    )
    assert outside["our_roi_align"]
    assert len(set(outside["hashes"])) == 4
    assert outside == inside
