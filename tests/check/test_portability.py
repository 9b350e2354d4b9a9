"""What `check` says of a program that moves to XPU."""

import pytest
import torch
from support.comparing import determinism

from xpu_compile_enable.check import notes
from xpu_compile_enable.check.compare import compare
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


@pytest.mark.filterwarnings("ignore")
def test_leftovers_of_cuda_are_listed(obstacles_of, marked_line):
    def run():
        torch.cuda.amp.GradScaler(), torch.cuda.amp.autocast(), torch.cuda.manual_seed(0)  # here
        torch.amp.GradScaler("cpu"), torch.autocast("xpu"), torch.manual_seed(0)
        torch.autocast("cuda", enabled=False), torch.ones(1)

    names = "GradScaler for CUDA", "autocast for CUDA", "torch.cuda.manual_seed"
    line = marked_line()
    assert obstacles_of(run) == [("cuda-leftover", name, line) for name in names]


@pytest.mark.parametrize("is_on", [False, True])
def test_a_pass_with_determinism_off_says_that_products_may_vary(is_on, record_of, xpu):
    matrix = torch.ones(2, 2).to(xpu)
    with determinism(is_on):
        comparison = compare(*(record_of(torch.mm, matrix, matrix) for _ in range(2)))
    assert ("may still vary" in str(notes.of_run(comparison.second, comparison))) != is_on


def test_a_gradient_that_nobody_asked_for_is_ignored(xpu, difference_of):
    images, weight = torch.ones(1, 1, 4, 4).to(xpu), torch.ones(1, 1, 3, 3).to(xpu)
    options = None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1, [False, True, False]

    def backward(_):
        return torch.ops.aten.convolution_backward(images[..., :2, :2], images, weight, *options)

    if torch.__version__ >= "2.11":
        pytest.skip("XPU no longer returns that gradient")
    assert not torch.equal(backward(0)[0], backward(1)[0])
    assert difference_of(backward) is None
