"""A small ViT learns from a frozen one, whose attention needs no gradient."""

import pytest
import torch


@pytest.mark.slow
@pytest.mark.parametrize("plugin", [False, True])
def test_two_processes_agree_only_with_the_plugin(report_of, plugin):
    if not "2.7" <= torch.__version__ < "2.15":
        pytest.skip("XPU does not choose oneDNN's kernel here")
    first, second = (report_of("frozen_teacher.py", plugin=plugin) for _ in range(2))
    assert first["untrained"] == second["untrained"] != first["trained"]
    assert (first["trained"] == second["trained"]) == plugin
