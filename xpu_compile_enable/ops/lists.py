"""For each destination, a list of weighted source rows, summed in a fixed order."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

_RUN = 256  # entries that one thread adds up


class Lists(NamedTuple):
    """List `d` holds the entries from `starts[d]` up to `starts[d + 1]`."""

    starts: Tensor
    source: Tensor
    weight: Tensor
    crowded: bool  # some list is longer than a run

    @classmethod
    def by_destination(
        cls, destination: Tensor, source: Tensor, weight: Tensor, count: int
    ) -> Lists:
        """Group entries into `count` lists. Each keeps its entries in the order given."""
        keys = destination.int() if count < 2**31 else destination  # half the work to sort
        keys, order = keys.sort(stable=True)
        return cls.already_grouped(keys, source[order], weight[order], count)

    @classmethod
    def already_grouped(
        cls, destination: Tensor, source: Tensor, weight: Tensor, count: int
    ) -> Lists:
        every_list = torch.arange(count + 1, dtype=destination.dtype, device=destination.device)
        crowded = bool((destination[_RUN:] == destination[:-_RUN]).any())
        return cls(torch.searchsorted(destination, every_list), source, weight, crowded)

    def to(self, device: torch.device) -> Lists:
        return Lists(
            self.starts.to(device), self.source.to(device), self.weight.to(device), self.crowded
        )

    def sum(self, rows: Tensor) -> Tensor:
        """One row for each list, by plain operations that use neither atomics nor TF32."""
        starts, entries, device = self.starts[:-1], len(self.source), rows.device
        if not entries:
            return rows.new_zeros(len(starts), rows.shape[1])
        if not self.crowded:
            return self._sum_between(starts, rows)
        # Long lists are cut into runs, so that a crowded destination is summed in parallel too.
        cuts = torch.cat([starts, torch.arange(0, entries, _RUN, device=device)]).sort().values
        every_run = torch.arange(len(cuts), device=device)
        first_runs = every_run[: len(starts)] + (starts + (_RUN - 1)) // _RUN
        return embedding_bag(every_run, self._sum_between(cuts, rows), first_runs, mode="sum")

    def _sum_between(self, cuts: Tensor, rows: Tensor) -> Tensor:
        return embedding_bag(self.source, rows, cuts, mode="sum", per_sample_weights=self.weight)


def add_at(result: Tensor, positions: Tensor, values: Tensor) -> None:
    """Add to a flat `result` the sum of the values that share each position."""
    entries = len(positions)
    # Numbering the positions that occur keeps the work to the entries, however large the result.
    numbers = torch.searchsorted(positions.sort().values, positions)
    every_entry = torch.arange(entries, device=values.device)
    lists = Lists.by_destination(numbers, every_entry, torch.ones_like(values), entries)
    sums = lists.sum(values[:, None])[:, 0]
    # Entries that share a position write the same sum, so their order does not matter.
    result[positions] = (result[positions] + sums[numbers]).to(result.dtype)
