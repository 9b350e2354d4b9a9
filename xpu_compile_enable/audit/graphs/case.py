"""One call of a compiled graph: judged at each of its outputs, and then repeated."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any, Callable

from torch import Tensor
from torch.fx import Node

from ...recording.fingerprint import is_dense
from ...records.events import Site
from .. import reproduce
from ..calls import Copy, leaves, tensors_in, values_of
from ..case import Case
from ..comparing import Verdict
from ..findings import COMPILED, NO_TENSOR, CannotJudge
from ..kinds import Kind
from ..log import Log, Subject
from ..repeating import Draws
from ..rounding import Rounding
from . import draws, sources
from .runs import GraphRun, wrong_among

_NARROWED = 3  # wrong outputs of one graph; each costs further compilations


class GraphCase(Case):
    changes_inputs = True  # a backward graph overwrites the tensors that were saved for it

    def __init__(self, compiled: Any, boxed: list[Any], site: Site) -> None:
        """The graph empties `boxed` as it runs, to free each input as soon as it can."""
        super().__init__(COMPILED, site, boxed)
        source = sources.source_of(compiled)
        if source is None:
            raise CannotJudge("it came from a cache, which does not keep the graph")
        nodes = source.graph.graph.nodes
        if any("c10d" in getattr(node.target, "namespace", "") for node in nodes):
            raise CannotJudge("it talks to other processes, so it cannot be run again")
        if not all(map(is_dense, tensors_in(boxed))):
            raise CannotJudge("it takes a sparse, nested or quantized tensor")
        self._source, self._boxed = source, boxed
        self._first_nan: Node | None = None
        self.devices |= source.devices
        self.device = next((each for each in self.devices if each.type != "cpu"), self.device)
        self.kind = Kind(source.graph, boxed)

    def inputs(self) -> list[Tensor]:
        return tensors_in(self._boxed)

    def keep_inputs(self, *, on_host: bool) -> None:
        self._kept = [Copy(x, on_host=on_host) if isinstance(x, Tensor) else x for x in self._boxed]
        self._written = [self._boxed[position] for position in self._source.writes.values()]
        self.draws = self._draws = Draws(self.devices)

    def take(self, returned: Any) -> tuple[list[Tensor], list[Tensor]]:
        self._draws.end()
        results = [*leaves(returned), *self._written]
        self._run = GraphRun(self._source, self._kept, results, self._draws)
        scratch = [result for result, kept in zip(results, self._run.results) if kept is None]
        return tensors_in(self._run.results), tensors_in(scratch)

    def judge(self, log: Log, *, whole: bool, masked: bool) -> bool:
        for each in self._kept:
            if isinstance(each, Copy):
                each.move_to_host()  # before a narrowing makes copies of its own
        in_backward = bool(self.site.backward)
        if in_backward and self._draws_anew(log):
            return True
        rules = Rounding(0.0, may_overflow=in_backward, infinite_inputs=masked, in_graph=True)

        def wrong_in(run: GraphRun) -> list[int]:
            return wrong_among(run.judge(rules, in_backward)[0])

        verdicts, reference = self._run.judge(rules, in_backward)
        self._first_nan = reference.first_nan
        reasons = list(dict.fromkeys(reference.unknown.values()))
        if not verdicts:
            raise CannotJudge(reasons[0] if reasons else NO_TENSOR)
        for reason in reasons:
            log.skip_once(COMPILED, reason)

        wrong = wrong_among(verdicts)
        for number, node in self._origins(wrong, wrong_in):
            writer = self._writer(number, dict(verdicts[number].evidence))
            log.add_wrong(self._subject(), number, verdicts[number], writer, **self._place(node))
            self._first_nan = node
        if not wrong:
            log.summary.note_sound(COMPILED, max(verdict.share for verdict in verdicts.values()))
        return bool(wrong)

    def _draws_anew(self, log: Log) -> bool:
        """Whether the backward drew new numbers where it needed the forward's, such as a mask."""
        node = self._draws.from_torch and draws.repeated_from_the_forward(self._source.graph)
        if node:
            detail = "comes from random numbers that were drawn anew, and not from the forward's"
            verdict = Verdict(math.inf, math.inf, 0, detail)
            log.add_wrong(self._subject(), 0, verdict, None, **self._place(node))
        return bool(node)

    def repeat(self, log: Log) -> None:
        found = self._run.variations()
        for number, node in self._origins(found, GraphRun.variations):
            writer = self._writer(number, {})
            log.add_variation(self._subject(), found[number], writer, **self._place(node))

    def _origins(
        self, numbers: Iterable[int], faulty: Callable[[GraphRun], Iterable[int]]
    ) -> Iterator[tuple[int, Node]]:
        """Each node at which a fault begins, with the number of the result that it spoils."""
        run = self._run
        for count, number in enumerate(run.first_among(numbers)):
            nodes = run.narrow(number, faulty) if count < _NARROWED else [run.nodes[number]]
            yield from ((number, node) for node in nodes)

    def birthplace(self) -> dict[str, Any]:
        if self._first_nan is None:
            return super().birthplace()
        place = self._place(self._first_nan)
        return {**super().birthplace(), "operator": f"{place.pop('node')} in {COMPILED}", **place}

    def _place(self, node: Node) -> dict[str, Any]:
        return {"node": sources.name_of(node), **sources.place_of(node, self.site.module)}

    def _subject(self) -> Subject:
        return Subject(COMPILED, self.site, [*map(values_of, self._kept)], self.device)

    def _writer(self, number: int, evidence: dict[str, Any]) -> Any:
        return functools.partial(
            reproduce.write_graph,
            graph=self._source.graph,
            arguments=self._kept,
            written=self._source.writes.get(self._run.nodes[number])
            if number >= len(self._source.outputs)
            else None,
            evidence=evidence,
        )
