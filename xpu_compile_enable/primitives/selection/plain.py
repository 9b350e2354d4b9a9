"""Selection by a stable sort."""

from __future__ import annotations

from torch import Tensor

from .rules import Rule


def stable_order(values: Tensor, dim: int, descending: bool = False) -> Tensor:
    if values.is_floating_point():  # a GPU's sort would put a NaN with its sign bit set first
        values = values.masked_fill(values.isnan(), float("nan"))
    return values.sort(dim=dim, descending=descending, stable=True).indices


def select(lines: Tensor, rule: Rule, rank: int) -> tuple[Tensor, Tensor]:
    order, length = stable_order(lines, 1), lines.shape[1]
    numbers = length - lines.isnan().sum(1, keepdim=True)
    if rule == Rule.RANK:
        place = numbers.fill_(rank)
    elif rule == Rule.MEDIAN:
        place = numbers.where(numbers < length, (length - 1) // 2)
    else:
        place = (numbers - 1).clamp_(min=0) // 2
    indices = order.gather(1, place)
    return lines.gather(1, indices)[:, 0].contiguous(), indices[:, 0].contiguous()
