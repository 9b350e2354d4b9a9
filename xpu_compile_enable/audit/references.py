"""Computes what a call should give, on the CPU: by its kernel, by a twin or by a decomposition."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import _torch_private, effects, rounding, ties
from .calls import BoundCall, is_inexact
from .comparing import Values
from .findings import DRAWS, CannotJudge
from .rounding import Arithmetic, Shaker
from .twins import TWINS

# Right answers to these differ in signs, phases or pivots.
_NOT_UNIQUE = [
    "_linalg_svd",
    "_linalg_eigh",
    "linalg_eig",
    "_linalg_eigvals",
    "linalg_eigvals",
    "linalg_qr",
    "geqrf",
    "linalg_lu",
    "linalg_lu_factor_ex",
    "linalg_ldl_factor_ex",
    "linalg_lstsq",
]


def widened(leaf: Any) -> Any:
    """A tensor in float64, or that type in place of a narrower one."""
    if isinstance(leaf, torch.dtype):
        return (
            torch.complex128
            if leaf.is_complex
            else torch.float64
            if leaf.is_floating_point
            else leaf
        )
    return leaf.to(widened(leaf.dtype)) if is_inexact(leaf) else leaf


def compute(call: BoundCall) -> tuple[BoundCall, Any]:
    """Run a call of CPU tensors, which stay as they are.

    Returns the call as it ran, with the copies that it wrote to, and what it returned. A twin
    returns None for a result that it cannot know.
    """
    if call.name in _NOT_UNIQUE:
        raise CannotJudge("it has more than one right answer")
    changed = effects.written(call)
    call = call.map(lambda name, leaf: _private(leaf) if name in changed else leaf)
    if twin := TWINS.get(call.name):
        return call, twin(call)
    if effects.draws_numbers(call):
        raise CannotJudge(DRAWS)
    try:
        return call, call.run()
    except NotImplementedError as error:
        if "backend" not in str(error):  # the CPU has a kernel, and that kernel lacks the type
            raise
    if decomposition := _torch_private.decomposition_of(call.function):
        return call, call.run(decomposition)
    raise CannotJudge("the CPU has no kernel for it")


def _private(leaf: Any) -> Any:
    return leaf.clone() if isinstance(leaf, Tensor) else leaf


def as_tensor(result: Any) -> Any:
    """Make a tensor of a number, which `item()` and its kin return."""
    if isinstance(result, (bool, int, float, complex)):
        exact_type = {float: torch.float64, complex: torch.complex128}.get(type(result))
        return torch.tensor(result, dtype=exact_type)
    return result


def _running_bias_gradient(grad: Tensor) -> Tensor:
    """A bias's gradient, with its terms added one by one as oneDNN does.

    Equal terms, as from an L1 loss, then all round one way.
    """
    terms = grad.transpose(0, 1).flatten(1).to(torch.promote_types(grad.dtype, torch.float32))
    return torch.from_numpy(terms.numpy().cumsum(1)[:, -1])  # torch's would add in float64


class CallReference:
    """The reference that `comparing` asks for, of one operator's call."""

    def __init__(self, call: BoundCall, got: list[Any], reduced_unit: float) -> None:
        """The call's inputs and the device's results are on the CPU, in the device's types."""
        self._call, self._got = call, effects.only_wanted(call, got)
        self._wide = call.map(lambda _, leaf: widened(leaf))
        self._units = [
            rounding.input_unit(tensor.dtype, reduced_unit) if is_inexact(tensor) else 0.0
            for tensor in call.tensors()
        ]

    def exact(self) -> Values:
        try:
            results = self._results_of(self._wide)
        except (RuntimeError, TypeError):  # some kernels insist on float32 for an argument
            self._wide = self._call
            results = self._results_of(self._wide)
        unit = max(self._units, default=0.0)
        return self._numbered(ties.settle(self._wide, self._got, results, unit))

    def shaken(self, shaker: Shaker) -> Values:
        units = iter(self._units)
        # A kernel may round a number that it is given, as CUDA's fused Adam does with its betas.
        has_float32_numbers = all(each.dtype != torch.float64 for each in self._call.tensors())

        def shake(name: str, leaf: Any) -> Any:
            if isinstance(leaf, float) and has_float32_numbers:
                return torch.tensor(leaf, dtype=torch.float32, device="cpu").item()
            unit = next(units) if isinstance(leaf, Tensor) else 0.0
            return shaker.shake(leaf, unit, name) if unit else leaf

        if any(self._units):
            yield from self._numbered(self._results_of(self._wide.map(shake)))

    def in_own_types(self) -> Values:
        call = self._call
        # Shaking explains the rounding of torch's products, and the CPU is slow at narrow ones.
        if rounding.arithmetic_of(call) is Arithmetic.OTHER or "torchvision" in call.name:
            yield from self._numbered(self._results_of(call))
        elif call.name == "convolution_backward":
            yield from self._numbered([None, None, _running_bias_gradient(call.get("grad_output"))])

    def _results_of(self, call: BoundCall) -> list[Any]:
        if call.name == "native_dropout":  # the mask is the device's to draw
            kept = 1 if call.get("train") is False else 1 - call.get("p")
            return [call.get("input") * self._got[1] / (kept or 1)]
        return [as_tensor(result) for result in effects.results(*compute(call))]

    def _numbered(self, results: list[Any]) -> Values:
        pairs = enumerate(zip(results, self._got))
        return [(number, pair[0]) for number, pair in pairs if all(map(torch.is_tensor, pair))]
