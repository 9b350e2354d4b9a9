"""Runs a function with our operators, and with the stock CPU kernels in float64."""

import contextlib
from typing import NamedTuple

import pytest
import torch

import xpu_compile_enable as xce
from xpu_compile_enable._engine.dispatch import served

# Half types are allowed one rounding of the result. A sum made in half precision would fail this.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 2e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def noise(*shape, seed=0, dtype=torch.float64):
    return torch.randn(
        shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)
    ).to(dtype)


def leaf(tensor):
    """Marks an argument whose gradient is compared."""
    return tensor.detach().requires_grad_()


def both_passes(function, arguments, convert, grad_dtype):
    """The output, and the leaves' gradients, for an incoming gradient that is always the same."""
    arguments = [convert(a.detach()).requires_grad_(a.requires_grad) for a in arguments]
    output = function(*arguments)
    leaves = [argument for argument in arguments if argument.requires_grad]
    incoming = noise(*output.shape, seed=1, dtype=grad_dtype).to(output)
    return [output.detach(), *(torch.autograd.grad(output, leaves, incoming) if leaves else ())]


def stock_in_float64(function, *arguments):
    def widen(tensor):
        return tensor.double() if tensor.is_floating_point() else tensor

    return both_passes(function, arguments, widen, arguments[0].dtype)


def assert_close(actual, expected):
    """Within the type's tolerance of the largest expected value, and NaN in the same places."""
    largest = float(expected.nan_to_num(0, 0, 0).abs().max()) if expected.numel() else 0
    allowed = TOLERANCES.get(actual.dtype, 0) * max(largest, 1e-3)
    torch.testing.assert_close(
        actual.cpu().double(), expected.double(), rtol=0, atol=allowed, equal_nan=True
    )


def serves(*operators):
    """Marks a test with the catalog's operators that it is about, without their namespace."""
    return pytest.mark.serves(*operators)


def cases(table):
    """Parameters from {id: (operators, *values)}, where spaces separate the operators."""
    return [pytest.param(*v, id=id, marks=serves(*ops.split())) for id, (ops, *v) in table.items()]


@contextlib.contextmanager
def recording():
    """Yields a set. After the block, it holds the operators that our code served inside."""
    before, found = served.copy(), set()
    yield found
    found.update(served - before)


@contextlib.contextmanager
def determinism(on=True, **options):
    torch.use_deterministic_algorithms(on, **options)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


class Ours(NamedTuple):
    """Our operators on one device and route, as the fixtures in tests/ops/conftest.py give them."""

    device: str
    route: str
    operators: tuple = ()  # the catalog's operators that the test is about, without their namespace

    def serving(self, *operators):
        return self._replace(operators=operators)

    @contextlib.contextmanager
    def running(self, **options):
        """Turn on determinism and the plugin. Fails unless our code serves each of `operators`."""
        assert self.operators, "mark the test with serves(), or call serving()"
        xce.enable(devices=self.device, route=self.route)  # left on, since enabling is slow
        with determinism(**options), recording() as found:
            yield
        missed = set(self.operators) - {name.partition("::")[2] for name in found}
        assert not missed, f"a stock kernel ran for {missed}, or nothing did"

    def both_passes(self, function, *arguments):
        with self.running():
            return both_passes(function, arguments, lambda a: a.to(self.device), arguments[0].dtype)

    def assert_matches_stock(self, function, *arguments, forward=True):
        """Pass forward=False where the forward is the device's stock kernel in low precision."""
        results = self.both_passes(function, *arguments)
        pairs = list(zip(results, stock_in_float64(function, *arguments)))
        for actual, expected in pairs[0 if forward else 1 :]:
            assert actual.dtype == arguments[0].dtype
            assert_close(actual, expected)
        return results

    def gradcheck(self, function, *arguments, check=torch.autograd.gradcheck):
        arguments = [a.detach().to(self.device).requires_grad_(a.requires_grad) for a in arguments]
        with self.running():
            assert check(function, arguments, fast_mode=True)
