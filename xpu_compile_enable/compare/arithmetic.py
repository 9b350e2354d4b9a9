"""Changes how a run computes: it shakes the sums, or keeps everything in float32."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import zlib
from typing import Any

import torch
from torch import Tensor

from ..recording import _torch_private, operators, precision
from . import sketching
from .yardsticks import SHAKES

_HALVES = (torch.float16, torch.bfloat16)
_CONVOLUTIONS = re.compile(r"convolution|conv2d|_rnn|lstm")
_PRODUCTS = re.compile(r"^_?(add|badd|addb|b)?m[mv](_|$)|^v?dot$|linear$")
# Devices add these up in different orders, or have different formulas for them.
_OTHER_SUMS = re.compile(
    r"sum|mean|^(var|std)|norm|softmax|attention|loss|avg_pool|upsample_(bi|tri|linear)|"
    r"grid_sampler|roi_align|(index|scatter)_add|embedding_(bag|dense)|fft"
)
_NORMS = ("aten::linalg_vector_norm", "aten::_foreach_norm.Scalar")
_LONG = 2**16  # elements
_SAMPLED = 1024  # elements from which a tensor's typical size is taken


class Arithmetic:
    """`shake` is 1 or -1 for the two opposite shaken runs, and otherwise 0."""

    def __init__(self, *, in_float32: bool, shake: int) -> None:
        self._in_float32, self._shake = in_float32, shake
        self._shaken = 0
        self.narrow: set[str] = set()  # the precisions below float32 in which it has summed

    def call(self, function: Any, args: Any, kwargs: Any, *, in_graph: bool) -> Any:
        if self._in_float32 and not in_graph:
            args, kwargs = _widened(function, args, kwargs)
        kind = _kind_of_sum(function)
        if function.name() in _NORMS and _is_a_long_norm_on_the_cpu(args[0], kwargs):
            return _in_float64(function, args, kwargs)
        operands = (
            [x for x in args if isinstance(x, Tensor) and x.is_floating_point()] if kind else []
        )
        if not operands:
            return function(*args, **kwargs)
        with contextlib.ExitStack() as stack:
            if self._in_float32 and kind != "other" and _narrowest(kind, operands):
                stack.enter_context(precision.in_full(operands[0].device.type, kind))
            if narrow := _narrowest(kind, operands):
                self.narrow.add(narrow)
            result = function(*args, **kwargs)
        if self._shake:
            results = result if isinstance(result, (tuple, list)) else [result]
            # A forward's further results, such as a norm's statistics, serve only its backward.
            for each in results if "backward" in function.name() else results[:1]:
                self._disturb(each, SHAKES[narrow])
        return result

    def _disturb(self, result: Any, size: float) -> None:
        """Move each element by `size` of itself and of a typical element."""
        if not (isinstance(result, Tensor) and result.is_floating_point() and result.numel()):
            return
        if result.layout is not torch.strided or result.is_nested or 0 in result.stride():
            return
        self._shaken += 1
        start, device = zlib.crc32(str(self._shaken).encode()), result.device
        noise = sketching.signs(start, result.numel(), device).view(result.shape)
        if result.dim() > 1:  # equal rows round alike, and all rows share a norm's statistics
            shared = sketching.signs(start // 7, result[0].numel(), device).view(result.shape[1:])
            noise = noise * 0.8 + shared * 0.6
        sizes = result.abs().float()
        sample = sizes.flatten()[:: sizes.numel() // _SAMPLED | 1].sort().values
        # A low quantile ignores masks. A sum with no negative element must not get one.
        typical = 3 * sample[len(sample) // 4] * (result < 0).any()
        shaken = result + (sizes + typical) * noise * (size * self._shake)
        is_exact = result == result.round()  # as a count is, which the program may take as such
        result.copy_(torch.where(is_exact | ~shaken.isfinite(), result, shaken))


def without_mixed_precision(initialise: Any, /, *args: Any, **kwargs: Any) -> None:
    """Make an autocast context or a `GradScaler` that is turned off."""
    call = inspect.signature(initialise).bind(*args, **kwargs)
    call.arguments["enabled"] = False
    initialise(*call.args, **call.kwargs)


@functools.cache
def _kind_of_sum(function: Any) -> str:
    name = function.name().partition("::")[2].partition(".")[0]
    if _torch_private.schema_of(function) is None or name.startswith("_foreach"):
        return ""
    kinds = {"conv": _CONVOLUTIONS, "matmul": _PRODUCTS, "other": _OTHER_SUMS}
    is_computed = not (operators.describe(function).is_pointwise or name.startswith("normal"))
    return next((kind for kind, names in kinds.items() if is_computed and names.search(name)), "")


def _narrowest(kind: str, operands: list[Tensor]) -> str:
    for half in _HALVES:
        if any(each.dtype == half for each in operands):
            return str(half).removeprefix("torch.")
    if kind == "other" or operands[0].dtype != torch.float32:
        return ""
    setting = precision.of_float32(operands[0].device.type, kind)
    return {"tf32": "tf32", "bf16": "bfloat16"}.get(setting, "")


def _is_a_long_norm_on_the_cpu(values: Any, kwargs: Any) -> bool:
    """The CPU's kernel keeps a few running sums, and so rounds by more than a run is shaken.

    Clipping would hand that error on to every gradient.
    """
    tensors = values if isinstance(values, (list, tuple)) else [values]
    are_plain = all(each.is_cpu and each.dtype == torch.float32 for each in tensors)
    return are_plain and not kwargs.get("dtype") and any(x.numel() > _LONG for x in tensors)


def _in_float64(function: Any, args: Any, kwargs: Any) -> Any:
    results = function(*args, **{**kwargs, "dtype": torch.float64})
    return results.float() if isinstance(results, Tensor) else [each.float() for each in results]


def _widened(function: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The arguments of a call that gives float32 where the program asks for half precision."""
    traits = operators.describe(function)
    if kwargs.get("dtype") in _HALVES:
        kwargs = {**kwargs, "dtype": torch.float32}
    if traits.role is operators.Role.COMPUTES and not traits.written:
        args = [x.float() if isinstance(x, Tensor) and x.dtype in _HALVES else x for x in args]
    return args, kwargs
