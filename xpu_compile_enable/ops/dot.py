"""dot and vdot of real vectors. On XPU they go to oneMKL, which ignores the determinism setting."""

from __future__ import annotations

import torch
from torch import Tensor

from ..runtime.tensors import FLOATS, slices, working_dtype
from .call import Call
from .samples import Sample, learned

_PIECE = 2**24  # elements, which bounds the scratch: L-BFGS passes all of a model's weights


def dot(call: Call, first: Tensor, second: Tensor) -> Tensor:
    is_valid = first.dim() == 1 and first.shape == second.shape and first.dtype == second.dtype
    if not (is_valid and first.dtype in FLOATS and len(first)):
        return NotImplemented
    dtype = working_dtype(first)
    sums = [(first[piece].to(dtype) * second[piece]).sum() for piece in slices(len(first), _PIECE)]
    return sum(sums[1:], sums[0]).to(first.dtype)


def _vectors() -> tuple[Tensor, Tensor]:
    return learned(301), learned(301, seed=1)


SAMPLES = (Sample("dot", torch.dot, _vectors), Sample("vdot", torch.vdot, _vectors))
BENCHMARKS = ()
