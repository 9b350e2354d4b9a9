"""What `check --simulate` lists."""

import pytest
import torch

from xpu_compile_enable.recording import portability


@torch.library.custom_op("repeat_tests::anywhere", mutates_args=())
def anywhere(values: torch.Tensor) -> torch.Tensor:
    return values + 1


@torch.library.custom_op("repeat_tests::cpu_only", mutates_args=(), device_types="cpu")
def cpu_only(values: torch.Tensor) -> torch.Tensor:
    return values + 1


@pytest.fixture
def obstacles_of(record_of, xpu):
    def obstacles_of(function):
        summary = record_of(function, find_obstacles=True).processes["main"]
        return [(each.kind, each.operator, each.line) for each in summary.obstacles]

    return obstacles_of


def test_float64_is_listed_once_where_it_reaches_the_device(obstacles_of, marked_line):
    def run():
        for _ in range(2):
            values = torch.ones(3, dtype=torch.float64)
            values = values.to("xpu")  # here
            (values * 2).float() * 0.1

    assert obstacles_of(run) == [("float64", "aten::_to_copy", marked_line())]


def test_a_large_allocation_is_listed_without_its_views(obstacles_of, marked_line, monkeypatch):
    monkeypatch.setattr(portability, "_ALLOCATION_LIMIT", 4096)

    def run():
        torch.ones(1024), torch.ones(1023, device="xpu").expand(9, -1)
        values = torch.empty(1024, device="xpu")  # here
        values[:5].zero_()

    assert obstacles_of(run) == [("large-allocation", "aten::empty.memory_format", marked_line())]


def test_only_an_extension_without_a_kernel_is_missing(obstacles_of, marked_line):
    def run():
        anywhere(torch.ones(2, device="xpu")), cpu_only(torch.ones(2))
        with pytest.raises(NotImplementedError):
            cpu_only(torch.ones(2, device="xpu"))  # here

    assert obstacles_of(run) == [("missing-operator", "repeat_tests::cpu_only", marked_line())]


def test_an_operator_is_missing_in_the_versions_that_run_it_on_the_cpu(obstacles_of):
    found = obstacles_of(lambda: torch.ones(4, device="xpu").kthvalue(2))
    assert [row[1] for row in found] == (["aten::kthvalue"] if torch.__version__ < (2, 6) else [])
