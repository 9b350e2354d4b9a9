"""How much rounding a call is entitled to, from its types, its sums and the TF32 settings."""

from __future__ import annotations

import enum
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._engine import ledger
from ..recording import precision
from .calls import BoundCall, is_inexact, leaves

NEAR_FLOAT16_LIMIT = torch.finfo(torch.float16).max / 16
_FLOAT32 = 2.0**-23  # a whole last place, since functions such as `exp` do not round to nearest
_REDUCED = {"tf32": 2.0**-10, "bf16": 2.0**-8}  # matrix units may cut a float32 off to get TF32
_LANES = 16  # a reduction keeps at least this many partial sums; a matrix product may keep one
_TRANSFORMS = 16  # roundings that a transform, or the exponentials of a softmax, may add to a sum
_NOISE_PERIOD = 100_003  # a prime, so the noise of a larger tensor lines up with no dimension

_MATRIX_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv", "_addmm_activation"}


class Arithmetic(enum.Enum):
    MATRIX_PRODUCT = enum.auto()
    CONVOLUTION = enum.auto()
    # Attention, recurrent layers, FFTs and solvers: several products in a row.
    CHAIN = enum.auto()
    OTHER = enum.auto()


def arithmetic_of(call: BoundCall) -> Arithmetic:
    name = call.name.rstrip("_")
    if name in _MATRIX_PRODUCTS:
        return Arithmetic.MATRIX_PRODUCT
    if "convolution" in name or "conv2d" in name:
        return Arithmetic.CONVOLUTION
    is_chain = any(word in name for word in ("attention", "_rnn", "_fft_", "linalg_"))
    return Arithmetic.CHAIN if is_chain and "norm" not in name else Arithmetic.OTHER


class Rounding(NamedTuple):
    """What one result is entitled to. The floats are relative errors, or factors on them."""

    unit: float  # of each element
    growth: float = 1.0  # on how far the result moves when the inputs are shaken
    # Some algorithms spread a large element's rounding: over all elements, or over its neighbours.
    of_largest: float = 0.0
    of_neighbours: float = 0.0
    neighbours: int = 0  # the elements in a row that share their rounding; 0 for all
    least: float = 0.0  # an absolute error that any element may have
    may_overflow: bool = False  # any element may be NaN or infinite
    infinite_inputs: bool = False
    # Its operator's inputs were themselves computed, so a comparison may rightly go either way.
    in_graph: bool = False

    @property
    def spreads(self) -> bool:
        return bool(self.of_largest or self.of_neighbours)

    def spread_from(self, values: Tensor) -> Tensor:
        """For each group of neighbours, the error that values of these sizes may spread to it."""
        groups = values.abs().nan_to_num_(0, 0).reshape(-1, self.neighbours or values.numel())
        largest = groups.amax(1).double()
        return (largest * self.of_neighbours).maximum(largest.max() * self.of_largest)


def unit_of(dtype: torch.dtype) -> float:
    """The relative error of one operation. The narrow types round a float32 result to nearest."""
    epsilon = torch.finfo(dtype).eps
    return epsilon / 2 if epsilon > _FLOAT32 else epsilon


def reduced_unit(call: BoundCall, device: str) -> float:
    """The unit to which the settings let this call round its float32 inputs, or else 0."""
    arithmetic = arithmetic_of(call)
    if arithmetic is Arithmetic.OTHER:
        return 0.0
    uses_convolutions = arithmetic is Arithmetic.CONVOLUTION or "_rnn" in call.name
    uses_products = not uses_convolutions or call.name.startswith("torchvision::")
    settings = ["conv"] * uses_convolutions + ["matmul"] * uses_products
    return max(_REDUCED.get(precision.of_float32(device, setting), 0.0) for setting in settings)


def input_unit(dtype: torch.dtype, reduced: float) -> float:
    return max(unit_of(dtype), reduced if dtype in (torch.float32, torch.complex64) else 0.0)


def _matrices(call: BoundCall) -> list[Tensor]:
    return call.tensors()[-2:] if "out" not in call.arguments else call.tensors()[-3:-1]


def multiplications(call: BoundCall, results: list[Any]) -> int:
    """Those of one matrix product or convolution, or 0 for any other call."""
    arithmetic = arithmetic_of(call)
    if arithmetic is Arithmetic.MATRIX_PRODUCT:
        left, right = _matrices(call)
        return left.numel() * (right.shape[-1] if right.dim() > 1 else 1)
    if arithmetic is Arithmetic.CONVOLUTION and (weight := call.get("weight")) is not None:
        output = call.get("grad_output", "grad", default=results[0])
        each_weight_meets = call.get("input") if call.get("transposed") else output
        return int(each_weight_meets.numel() * math.prod(weight.shape[1:]))
    return 0


def of_result(
    call: BoundCall,
    results: list[Any],
    result: Tensor,
    types: Collection[torch.dtype],
    reduced: float,
) -> Rounding:
    """The rounding to which one result is entitled.

    `types` are those of the call's inexact inputs, as the device got them.
    """
    if not is_inexact(result):
        return Rounding(0.0)
    # A kernel gains nothing by returning a narrower type than it was given or asked for.
    asked = [leaf for leaf in leaves(list(call.arguments.values())) if _is_inexact_type(leaf)]
    coarsest = max(map(unit_of, [*types, *asked]), default=math.inf)
    unit = max(
        min(unit_of(result.dtype), coarsest), min(reduced, input_unit(result.dtype, reduced))
    )

    # Adding n terms one by one errs by about the root of n roundings. Sums are kept in float32.
    accumulator = min(unit, _FLOAT32)
    terms, lanes = _terms_and_lanes(call, results, result)
    # A shake moves narrow inputs by their own rounding, even if the result's type is wider.
    shaken_by = max([unit, *map(unit_of, types)])
    growth = max(1.0, math.sqrt(terms / lanes) * accumulator / shaken_by)
    rounding = Rounding(max(unit, math.sqrt(terms) / lanes * accumulator), growth)
    least = _of_portable_product(call, result, terms) if ledger.is_portable() else 0.0
    return rounding._replace(least=least, **_spreading(call, result, unit, accumulator))


def _of_portable_product(call: BoundCall, result: Tensor, terms: float) -> float:
    """Its factors are rounded in a unit that is set by their largest elements."""
    if arithmetic_of(call) is Arithmetic.MATRIX_PRODUCT:
        factors = _matrices(call)
    elif arithmetic_of(call) is Arithmetic.CONVOLUTION and result.dim() > 1:
        maps, weight, grad = (call.get(name) for name in ("input", "weight", "grad_output"))
        other = maps if result.shape == weight.shape else weight
        factors = [maps, weight] if grad is None else [grad, other]
    else:
        return 0.0
    if not all(factor.numel() for factor in factors):
        return 0.0
    largest = (float(factor.nan_to_num(0, 0, 0).abs().max()) for factor in factors)
    unit = 2.0**-16 if result.dtype == torch.bfloat16 else 2.0**-24
    return math.prod(largest) * unit * math.sqrt(terms)


def _spreading(call: BoundCall, result: Tensor, unit: float, accumulator: float) -> dict[str, Any]:
    """How far an algorithm may carry one element's rounding.

    It is kept as near as can be: trained networks have channels that dwarf the rest, and in a
    narrow type the rounding of those would excuse any error elsewhere.
    """
    arithmetic, in_sums = arithmetic_of(call), _TRANSFORMS * accumulator
    if arithmetic is Arithmetic.CONVOLUTION:
        # Winograd's transforms and FFTs work on one channel of one image at a time.
        weight = call.get("weight")
        is_weight = "backward" in call.name and weight is not None and result.shape == weight.shape
        neighbours = math.prod(result.shape[1 if is_weight else 2 :])
        return {"of_largest": in_sums, "of_neighbours": unit, "neighbours": neighbours}
    if arithmetic is Arithmetic.CHAIN and "attention" in call.name:
        # A row's elements share its weights.
        return {"of_neighbours": max(unit, in_sums), "neighbours": math.prod(result.shape[-1:])}
    return {"of_largest": max(2 * unit, in_sums)} if arithmetic is Arithmetic.CHAIN else {}


def _is_inexact_type(value: Any) -> bool:
    return isinstance(value, torch.dtype) and (value.is_floating_point or value.is_complex)


def _terms_and_lanes(call: BoundCall, results: list[Any], result: Tensor) -> tuple[float, int]:
    """How many terms are added for one element of the result, and into how many partial sums."""
    size, tensors = max(result.numel(), 1), call.tensors()
    if count := multiplications(call, results):
        is_bias_gradient = arithmetic_of(call) is Arithmetic.CONVOLUTION and result.dim() == 1
        return (tensors[0].numel() if is_bias_gradient else count) / size, 1
    if "attention" in call.name:
        return max(max(tensor.shape[-2:], default=1) for tensor in tensors), 1
    if "cumsum" in call.name or "cumprod" in call.name:
        return (result.shape[call.get("dim")] if result.dim() else 1), 1
    if call.name.startswith("_foreach_") and "norm" not in call.name:
        return 1, 1
    return max((tensor.numel() for tensor in tensors), default=1) / size, _LANES


class Shaker:
    """Moves values by one to two roundings. The same seed with the other sign moves them back."""

    def __init__(self, seed: int, sign: int) -> None:
        self._generator, self._sign = torch.Generator().manual_seed(seed), sign

    def noise(self, like: Tensor) -> Tensor:
        count = like.numel()
        period = max(min(count, _NOISE_PERIOD), 1)
        drawn = torch.empty(period, dtype=torch.float64).uniform_(-1, 1, generator=self._generator)
        drawn = (drawn + drawn.sign()) * self._sign
        return drawn.repeat(-(-count // period))[:count].view(like.shape)

    def shake(self, tensor: Tensor, unit: float, name: str = "") -> Tensor:
        """Move each value by up to a rounding.

        `name` is the argument's, since two kinds of coordinates need rules of their own.
        """
        noise = self.noise(tensor).mul_(unit)
        if name == "grid":  # the kernel adds 1 to these, and rounds the sum
            return tensor + noise.mul_(2 + tensor.abs()).to(tensor.dtype)
        if name == "rois":  # the first column is the image's number
            noise[:, 0] = 0
        factors = noise.add_(1)
        # For a large tensor, new memory costs more time than the arithmetic does.
        return (tensor * factors if tensor.is_complex() else factors.mul_(tensor)).to(tensor.dtype)
