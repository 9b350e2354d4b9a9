"""The QR factorisation, which the orthogonal initialiser needs."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .precision import wide


def qr(matrices: Tensor, mode: str) -> Any:
    """By Householder's reflections, with the signs that LAPACK gives."""
    if matrices.dim() < 2 or mode not in ("reduced", "complete", "r"):
        return NotImplemented
    upper, (rows, columns) = wide(matrices).clone(), matrices.shape[-2:]
    kept = rows if mode == "complete" else min(rows, columns)
    normals = []
    for step in range(min(rows - 1, columns)):
        normals.append(_normal(upper[..., step:, step : step + 1]))
        _reflect(upper[..., step:, step:], normals[-1])
    basis = torch.eye(rows, kept, dtype=upper.dtype, device=upper.device)
    basis = basis.expand(*matrices.shape[:-2], -1, -1).clone()
    for step, normal in reversed([*enumerate(normals)]):
        _reflect(basis[..., step:, step:], normal)
    basis = basis.new_empty(0) if mode == "r" else basis
    return basis.to(matrices.dtype), upper[..., :kept, :].triu().to(matrices.dtype)


def _normal(column: Tensor) -> Tensor:
    """The unit normal of the mirror that clears all but the first element. Zero if they are."""
    first, rest = column[..., :1, :], column[..., 1:, :]
    normal = torch.cat([first + column.norm(dim=-2, keepdim=True).copysign(first), rest], -2)
    return (normal / normal.norm(dim=-2, keepdim=True)).where(rest.any(-2, keepdim=True), 0)


def _reflect(block: Tensor, normal: Tensor) -> None:
    block -= normal * (block * normal).sum(-2, keepdim=True) * 2
