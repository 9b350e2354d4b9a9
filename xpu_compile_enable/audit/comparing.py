"""Decides, element by element, whether rounding explains a result's distance from the exact one.

An element's error is explained by the largest of these:
- one rounding of the element, or of a typical element;
- how far the exact value moves when the inputs are shaken by a rounding, which covers cancellation;
- the error of the CPU's own kernel in the same type, which covers formulas that lose digits.
The later ones cost further runs of the reference, so they are found only while there is doubt.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from .rounding import Rounding, Shaker

ALLOWED = 8  # times what is explained; a sound kernel rounds a few times on the way to an element
SETTLED = 0.5  # of the allowance; below this, no more is spent on an element
_SHAKES = 8  # one may by chance leave an element almost where it was, but not all of them
_SAMPLE = 4096  # elements, which tell what is typical
_PIECE = 2**20  # elements compared at once
_SHOWN = 1000  # wrong elements that a verdict lists
_JUMP = 4096  # roundings of the largest element; a larger error is a step of the function
_NEAR_OVERFLOW = 16  # within this factor of a type's limit, a partial sum may pass the limit

Values = Iterable[tuple[int, Tensor]]  # results with their numbers


class Reference(Protocol):
    def exact(self) -> Values: ...

    def shaken(self, shaker: Shaker) -> Values: ...

    def in_own_types(self) -> Values: ...


class Verdict(NamedTuple):
    """On one result."""

    share: float  # the worst element's error over its allowance; more than 1 is wrong
    error: float = 0.0
    allowed: float = 0.0
    detail: str = ""
    worst_index: list[int] | None = None
    wrong_elements: int = 0
    # For a script: the right shape, and the worst elements' flat positions, values and allowances.
    evidence: Mapping[str, Any] = {}


def compare(
    results: Mapping[int, Tensor], roundings: Mapping[int, Rounding], reference: Reference
) -> dict[int, Verdict]:
    """A verdict on each result for which the reference has a value. The results are on the host."""
    verdicts, doubts = {}, {}
    for number, exact in reference.exact():
        result = results[number]
        if result.shape != exact.shape:
            detail = f"has the shape {list(result.shape)}, and should have {list(exact.shape)}"
            verdicts[number] = Verdict(
                math.inf, math.inf, 0, detail, None, result.numel(), _evidence_of_shape(exact)
            )
        else:
            doubts[number] = _Doubt(result, exact, roundings[number])

    def still_open(values: Values) -> Iterator[tuple[_Doubt, Tensor]]:
        # A shaken input may leave the operator's domain, and the CPU may lack a narrow type.
        with contextlib.suppress(RuntimeError, ValueError, IndexError):
            for number, value in values:
                doubt = doubts.get(number)
                if doubt and doubt.is_open and value.shape == results[number].shape:
                    yield doubt, value

    def is_any_open() -> bool:
        return any(doubt.is_open for doubt in doubts.values())

    def explain_by_shakes(sign: int) -> None:
        for seed in range(_SHAKES):
            if is_any_open():
                for doubt, shaken in still_open(reference.shaken(Shaker(seed, sign))):
                    doubt.explain_by_shake(shaken)

    explain_by_shakes(1)
    if is_any_open():
        for doubt, own in still_open(reference.in_own_types()):
            doubt.explain_by_cpu(own)
    # With both signs, a value that lies on a step of the function is sure to cross it. A smooth
    # function moves as far either way, so these come last.
    explain_by_shakes(-1)
    return {**verdicts, **{number: doubt.verdict() for number, doubt in doubts.items()}}


def _evidence_of_shape(exact: Tensor) -> dict[str, Any]:
    nothing = torch.zeros(0, dtype=torch.int64)
    return {
        "shape": list(exact.shape),
        **dict.fromkeys(("positions", "expected", "allowed"), nothing),
    }


def flat(tensor: Tensor) -> Tensor:
    real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return real.reshape(-1)


class _Doubt:
    """The elements of one result whose error is not yet explained, and a sample of the rest."""

    def __init__(self, result: Tensor, exact: Tensor, rounding: Rounding) -> None:
        self._shape = (*result.shape, 2) if result.is_complex() else tuple(result.shape)
        result, exact = flat(result), flat(exact)
        self._rounding, self._rounds = rounding, result.is_floating_point()
        self._type = torch.float64 if self._rounds else torch.int64
        self._limit = torch.finfo(result.dtype).max if self._rounds else math.inf
        self._settled = 0.0  # the largest share among the elements that were let go
        sample = _sample_of(len(exact))
        self._largest = 0.0
        # One floor for all elements, or one for each group of neighbours.
        self._floors = torch.zeros(1, dtype=torch.float64)
        self._whole = exact if rounding.spreads and len(exact) else None
        if self._rounds:
            self._largest = max(map(_largest_finite, exact.split(_PIECE)))
            self._raise_floors(_typical(exact[sample].abs()) * rounding.unit)
            self._raise_floors(rounding.least)
            # A GPU may flush subnormal numbers to zero.
            self._raise_floors(torch.finfo(result.dtype).tiny / ALLOWED)
        if self._whole is not None:
            self._raise_floors(rounding.spread_from(exact.clamp(-self._limit, self._limit)))

        doubtful = self._first_look(result, exact)
        self._samples = len(sample)
        self._positions = torch.cat([sample, doubtful])
        self._got = result[self._positions].to(self._type)
        self._exact = exact[self._positions].to(self._type)
        self._error = self._distance(self._got, self._exact)
        self._explained = torch.zeros_like(self._error)
        if self._rounds:
            self._explained = self._exact.abs().nan_to_num(0).clamp(max=self._limit) * rounding.unit
            self._error[self._is_excused()] = 0
        self._let_go()

    @property
    def is_open(self) -> bool:
        return len(self._positions) > self._samples

    def _raise_floors(self, least: Tensor | float) -> None:
        """Raise each floor: the error that rounding explains for any element, however small."""
        self._floors = self._floors.maximum(torch.as_tensor(least, dtype=torch.float64))

    def _floors_at(self, positions: Tensor) -> Tensor:
        is_shared = len(self._floors) == 1
        return self._floors if is_shared else self._floors[positions // self._rounding.neighbours]

    def _first_look(self, result: Tensor, exact: Tensor) -> Tensor:
        """The positions that one rounding of the element does not settle."""
        if not self._rounds:
            return (result != exact).nonzero().flatten()
        found = []
        for number, (got, wanted) in enumerate(zip(result.split(_PIECE), exact.split(_PIECE))):
            wanted = wanted.double()
            floors = self._floors_at(torch.arange(number * _PIECE, number * _PIECE + len(wanted)))
            explained = wanted.abs().mul_(self._rounding.unit).clamp_(min=floors)
            shares = (got.double() - wanted).abs_().div_(explained.mul_(ALLOWED))
            doubtful = ~(shares <= SETTLED)  # NaN too
            found.append(doubtful.nonzero().flatten() + number * _PIECE)
            self._settled = max(self._settled, _largest_finite(shares.masked_fill_(doubtful, 0)))
        return torch.cat(found)

    def _is_excused(self) -> Tensor:
        """Where NaN or infinity is as right as any other value."""
        rounding, not_finite = self._rounding, ~self._got.isfinite()
        is_sum = rounding.growth > 1 or rounding.spreads
        near_limit = self._largest * _NEAR_OVERFLOW > self._limit and not rounding.infinite_inputs
        if rounding.may_overflow or (is_sum and near_limit):
            return not_finite
        excused = not_finite & self._exact.isfinite() & (self._exact.abs() > self._limit)
        if rounding.infinite_inputs:  # what infinity minus infinity gives depends on the formula
            excused |= self._exact.isnan()
        return excused

    def _distance(self, first: Tensor, second: Tensor) -> Tensor:
        """How far apart the elements are.

        Infinity counts as the type's largest number. NaN is far from all but NaN.
        """
        if not self._rounds:
            return (first != second).double()
        low, high = -self._limit, self._limit
        distance = (first.clamp(low, high) - second.clamp(low, high)).abs()
        distance = distance.nan_to_num(math.inf, math.inf)
        return distance.masked_fill_(first.isnan() & second.isnan(), 0)

    def _distance_of(self, values: Tensor) -> Tensor:
        return self._distance(flat(values)[self._positions].to(self._type), self._exact)

    def explain_by_shake(self, shaken: Tensor) -> None:
        rounding, moves = self._rounding, self._distance_of(shaken)
        if not rounding.in_graph:
            if not self._rounds:
                return  # a comparison of given values has one right answer
            moves = moves.nan_to_num(posinf=0)  # a given value on the edge of a domain is inside it
        if self._rounds:
            self._raise_floors(_typical(moves[: self._samples]) * rounding.growth)
        if self._whole is not None:
            self._raise_floors(rounding.spread_from(flat(shaken) - self._whole) / rounding.unit)
        self._explained = self._explained.maximum(moves * rounding.growth)
        self._let_go()

    def explain_by_cpu(self, own: Tensor) -> None:
        errors = self._distance_of(own)
        if self._rounds:
            # Where a formula loses digits, two kernels lose them at different elements.
            is_step = errors > _JUMP * self._rounding.unit * self._largest
            lost = errors[(errors > self._explained) & ~is_step]
            self._raise_floors(_largest_finite(lost))
        self._explained = self._explained.maximum(errors)
        self._let_go()

    def _allowed(self) -> Tensor:
        return self._explained.clamp(min=self._floors_at(self._positions)) * ALLOWED

    def _shares(self) -> Tensor:
        return (self._error / self._allowed()).nan_to_num(0, math.inf)

    def _let_go(self) -> None:
        shares = self._shares()
        kept = shares > SETTLED
        kept[: self._samples] = True
        self._settled = max(self._settled, _largest_finite(shares[~kept]))
        self._positions, self._got, self._exact, self._error, self._explained = (
            each[kept]
            for each in (self._positions, self._got, self._exact, self._error, self._explained)
        )

    def verdict(self) -> Verdict:
        shares, allowances = self._shares(), self._allowed()
        shares[: self._samples] = 0  # a sampled element that is in doubt is there a second time
        count = int((shares > 1).sum())
        if not count:
            return Verdict(max(self._settled, _largest_finite(shares)))
        worst = shares.topk(min(count, _SHOWN)).indices
        at = worst[0]
        got, exact = self._got[at].item(), self._exact[at].item()
        index = [int(i) for i in torch.unravel_index(self._positions[at], self._shape or (1,))]
        return Verdict(
            shares[at].item(),
            abs(got - exact) if math.isfinite(got - exact) else math.inf,
            allowances[at].item(),
            f"is {got:.9g}, and should be {exact:.9g}",
            index,
            count,
            {
                "shape": list(self._shape),
                "positions": self._positions[worst],
                "expected": self._exact[worst],
                "allowed": allowances[worst],
            },
        )


def _sample_of(count: int) -> Tensor:
    if count <= _SAMPLE:
        return torch.arange(count)
    return torch.randint(count, (_SAMPLE,), generator=torch.Generator().manual_seed(0))


def _typical(sizes: Tensor) -> float:
    """The lower quartile. Unlike a mean, it ignores a mask that fills half a tensor with -1e9."""
    sizes = sizes[(sizes > 0) & sizes.isfinite()]
    return sizes.double().kthvalue(1 + len(sizes) // 4).values.item() if len(sizes) else 0.0


def _largest_finite(values: Tensor) -> float:
    return values.abs().nan_to_num_(0, 0).max().item() if len(values) else 0.0
