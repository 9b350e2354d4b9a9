"""`testing.assert_repeatable`, and through it the words of the report."""

import collections
import dataclasses
import decimal
import fractions
import itertools
import threading
import types

import numpy as np
import pytest
import torch
from PIL import Image

from xpu_compile_enable.testing import assert_repeatable


def report_of(function, *args):
    with pytest.raises(AssertionError) as raised:
        assert_repeatable(function, *args)
    return " ".join(str(raised.value).split())


def test_each_call_starts_from_the_same_arguments():
    def train(model, images):
        model(images).sum().backward()
        torch.optim.SGD(model.parameters(), lr=1).step()
        return model.weight

    model, source = torch.nn.Linear(2, 2), torch.ones(2, requires_grad=True)
    before = model.weight.clone()
    assert_repeatable(train, model, source * 2)
    assert torch.equal(model.weight, before) and source.grad is None


def test_the_report_says_where_why_and_what_to_do(marked_line):
    def train(model):
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        for step in range(3):
            model.train(step == 1)(torch.ones(50)).sum().backward()  # here
            optimizer.step()

    report = report_of(train, torch.nn.Sequential(torch.nn.Linear(50, 50), torch.nn.Dropout()))
    for expected in (
        "cause random-state: a random operator started from another state",
        "step 1 ",
        "operator aten::bernoulli_",
        f"test_assert_repeatable.py:{marked_line()} model.train(step == 1)",
        "module Sequential.1 (Dropout)",
        "weights differ after 2 optimizer steps",
        "At the top of the function, call torch.manual_seed(0)",
    ):
        assert expected in report


def test_it_says_when_a_difference_does_not_reach_the_weights():
    clock = itertools.count()

    def train(weight):
        torch.tensor(next(clock))
        weight.sum().backward()
        torch.optim.SGD([weight]).step()

    assert "weights still agree after 1 " in report_of(train, torch.ones(2, requires_grad=True))


def test_control_flow_shows_both_calls():
    operators = iter([torch.sin, torch.cos])
    report = report_of(lambda values: next(operators)(values), torch.ones(2))
    assert "call 1 aten::sin(float32[2] on cpu)" in report and "call 2 aten::cos(" in report


def test_a_gpu_kernel_says_that_determinism_was_off(gpu):
    def scatter(values, index):
        return torch.zeros(2, device=gpu).index_add(0, index, values)

    report = report_of(scatter, torch.randn(9999, device=gpu), torch.arange(9999, device=gpu) % 2)
    assert "cause kernel" in report and "determinism off" in report
    assert "Call torch.use_deterministic_algorithms(True)" in report


@dataclasses.dataclass
class Result:
    loss: float


@pytest.mark.parametrize(
    "wrap",
    [
        float,
        np.float32,
        decimal.Decimal,
        fractions.Fraction,
        Result,
        lambda x: {1: x}.values(),
        lambda x: (None, 1) if x else (1, None),
        lambda x: {"array": np.full(2000, x)},
        lambda x: np.array([np.full(2, x), np.ones(3)], dtype=object),
        lambda x: Image.new("L", (2, 2), x),
        lambda x: types.SimpleNamespace(loss=x),
        lambda x: collections.UserDict({x: 1}),
        lambda x: {x, "text"},
        lambda x: bytes([x]),
    ],
)
def test_the_returned_value_is_compared(wrap):
    clock, kept = itertools.count(), []
    assert "operator return" in report_of(lambda: (torch.ones(2), wrap(next(clock))))
    assert_repeatable(lambda: kept.append(wrap(1)) or (torch.ones(2), kept[-1]))  # at a new address


def test_the_arguments_are_compared_afterwards():
    clock = itertools.count()

    def update(model):
        model(torch.ones(2)).sum().backward()
        model.weight.detach().numpy()[0] -= next(clock)

    assert "operator arguments afterwards" in report_of(update, torch.nn.Linear(2, 2))


def test_weights_that_both_calls_share_are_explained():
    class Trainer:
        model = torch.nn.Linear(3, 1)

        def step(self, values):
            self.model(values).sum().backward()
            torch.optim.SGD(self.model.parameters(), lr=0.1).step()

    report = report_of(Trainer().step, torch.ones(3))
    assert "The first call changed a tensor that both calls share" in report


def test_a_thread_is_followed():
    clock = itertools.count()

    def in_a_thread():
        thread = threading.Thread(target=lambda: torch.ones(2) * next(clock))
        thread.start(), thread.join()

    assert "process main, thread 1" in report_of(in_a_thread)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="torch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_models_first_calls_are_no_difference():
    layers = torch.nn.Linear(2, 2), torch.nn.GELU(), torch.nn.Linear(2, 2), torch.nn.Tanh()
    model = torch.jit.script(torch.nn.Sequential(*layers))
    assert_repeatable(
        lambda: torch.autograd.grad(model(torch.ones(2, 2)).sum(), [*model.parameters()])
    )


def test_a_module_is_copied_like_an_argument():
    layer = torch.nn.BatchNorm1d(2)
    assert_repeatable(layer, torch.rand(3, 2))
    assert layer.num_batches_tracked == 0


def test_autocasts_cache_is_no_difference():
    layer = torch.nn.Linear(2, 2)
    with torch.autocast("cpu"):
        assert_repeatable(lambda values: layer(values), torch.ones(2))


def test_a_function_without_torch_is_no_pass():
    assert "ran no operator" in report_of(lambda: 1)


def test_what_a_library_computes_in_its_import_does_not_count(tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/some_library.py").write_text("import torch; TABLE = torch.ones(3)")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    assert_repeatable(lambda: __import__("some_library").TABLE * 2)


def test_an_argument_that_cannot_be_copied_is_explained():
    with pytest.raises(TypeError, match="functools.partial"):
        assert_repeatable(print, threading.Lock())


def test_the_functions_error_comes_through_and_recording_ends():
    with pytest.raises(RuntimeError, match="size"):
        assert_repeatable(lambda: torch.ones(2) + torch.ones(3))
    assert torch.utils._python_dispatch._get_current_dispatch_mode() is None
    assert torch.autograd.is_multithreading_enabled()
