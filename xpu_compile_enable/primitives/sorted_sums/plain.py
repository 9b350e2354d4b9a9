"""Sorted sums as the product of a sparse matrix and a dense one."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

_RUN = 256  # entries that one thread adds up


class CsrMatrix(NamedTuple):
    """Row `r` holds the entries from `starts[r]` up to `starts[r + 1]`."""

    starts: Tensor
    column: Tensor
    weight: Tensor
    crowded: bool  # some row is longer than a run

    @classmethod
    def of(cls, row: Tensor, column: Tensor, weight: Tensor, rows: int) -> CsrMatrix:
        """Each row keeps its entries in the order given."""
        keys = row.int() if rows < 2**31 else row  # half the work to sort
        keys, order = keys.sort(stable=True)
        return cls.of_sorted(keys, column[order], weight[order], rows)

    @classmethod
    def of_sorted(cls, row: Tensor, column: Tensor, weight: Tensor, rows: int) -> CsrMatrix:
        every_row = torch.arange(rows + 1, dtype=row.dtype, device=row.device)
        crowded = bool((row[_RUN:] == row[:-_RUN]).any())
        return cls(torch.searchsorted(row, every_row), column, weight, crowded)

    def __matmul__(self, dense: Tensor) -> Tensor:
        """Multiply through embedding_bag, which uses neither atomics nor TF32."""
        starts, entries, device = self.starts[:-1], len(self.column), dense.device
        if not entries:
            return dense.new_zeros(len(starts), dense.shape[1])
        # XPU's embedding_bag takes the width from stride(0), which is arbitrary for a single row.
        dense = dense.contiguous().as_strided(dense.shape, (dense.shape[1], 1))
        if not self.crowded:
            return self._sum_between(starts, dense)
        # Long rows are cut into runs, so that a crowded destination is summed in parallel too.
        cuts = torch.cat([starts, torch.arange(0, entries, _RUN, device=device)]).sort().values
        every_run = torch.arange(len(cuts), device=device)
        first_runs = every_run[: len(starts)] + (starts + (_RUN - 1)) // _RUN
        return embedding_bag(every_run, self._sum_between(cuts, dense), first_runs, mode="sum")

    def _sum_between(self, cuts: Tensor, dense: Tensor) -> Tensor:
        return embedding_bag(self.column, dense, cuts, mode="sum", per_sample_weights=self.weight)


def add_at(result: Tensor, positions: Tensor, values: Tensor) -> None:
    """Add to a flat `result` the sum of the values that share each position."""
    positions, order = positions.sort(stable=True)
    # The matrix has a row for each entry, and a position uses the row of its last entry. So the
    # work does not grow with the result, and the host need not wait for a count of positions.
    row = torch.searchsorted(positions, positions, right=True) - 1
    starts = torch.searchsorted(row, torch.arange(len(row) + 1, device=row.device))
    sums = (CsrMatrix(starts, order, torch.ones_like(values), True) @ values[:, None])[:, 0]
    # Entries that share a position write the same sum, so their order does not matter.
    result[positions] = (result[positions] + sums[row]).to(result.dtype)
