"""One call of an operator: judged on the results that the program got, and then repeated."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from .._engine import ledger
from .._engine.dispatch.serving import served
from ..portable.suspension import resumed
from ..recording.fingerprint import is_dense
from ..records.events import Site
from . import effects, fences, parts, repeating, reproduce, rounding
from .calls import (
    OUR_NAMESPACES,
    BoundCall,
    Copy,
    is_inexact,
    leaves,
    on_host,
    restored,
    tensors_in,
    values_of,
)
from .case import Case
from .comparing import Verdict, compare
from .findings import DRAWS, CannotJudge
from .kinds import Kind
from .log import Log, Subject
from .parts import Part
from .references import CallReference, as_tensor
from .repeating import Draws

# Operators of other namespaces may draw numbers, or write to an input, without saying so.
_TRUSTED = ("aten", "prims", "torchvision", *OUR_NAMESPACES)


class OperatorCase(Case):
    def __init__(self, call: BoundCall, site: Site) -> None:
        super().__init__(call.function.name(), site, list(call.arguments.values()))
        self._call = self._kept = call
        self._is_dense = all(map(is_dense, call.tensors()))
        self._reduced, self._served_before = 0.0, sum(served.values())
        self.changes_inputs = bool(effects.written(call) or effects.used_up(call))
        self.kind = None
        # The CPU's operators are the reference, unless the portable mode has replaced them.
        if self.device.type != "meta" and (self.device.type != "cpu" or ledger.is_portable()):
            self._reduced = rounding.reduced_unit(call, self.device.type)
            options = tuple(call.arguments), self._reduced
            self.kind = Kind(call.function, list(call.arguments.values()), options)

    def inputs(self) -> list[Tensor]:
        return effects.read(self._call)

    def keep_inputs(self, *, on_host: bool) -> None:
        call, is_trusted = self._call, self._call.function.namespace in _TRUSTED
        if not is_trusted:
            self.draws = Draws(self.devices)
        copies_all = on_host and not is_trusted
        if not self._is_dense or not (self.changes_inputs or copies_all):
            return
        written = tensors_in([call.get(name) for name in effects.written(call)])
        storages = {tensor.untyped_storage() for tensor in written + effects.used_up(call)}

        def keep(_: str, leaf: Any) -> Any:
            changes = isinstance(leaf, Tensor) and (
                copies_all or leaf.untyped_storage() in storages
            )
            return Copy(leaf, on_host=on_host) if changes else leaf

        self._kept = call.map(keep)

    def take(self, returned: Any) -> tuple[list[Tensor], list[Tensor]]:
        if self.draws:
            self.draws.end()
        _wait_for_copy(self._call)
        is_our_operator = self._call.function.namespace in OUR_NAMESPACES
        self._is_ours = is_our_operator or sum(served.values()) > self._served_before
        self._is_ours |= ledger.is_portable()
        self._results = effects.results(self._call, returned)
        self._returned = len(self._results) - len(effects.written_aside(self._call, returned))
        wanted = effects.only_wanted(self._call, self._results)
        unwanted = [result for result, kept in zip(self._results, wanted) if kept is None]
        return tensors_in(wanted), effects.scratch(self._call, returned) + tensors_in(unwanted)

    def _require_a_plain_call(self) -> None:
        if not (self._is_dense and all(map(is_dense, tensors_in(self._results)))):
            raise CannotJudge("it takes or gives a sparse, nested or quantized tensor")
        if self.draws and self.draws.from_torch:
            raise CannotJudge(DRAWS)

    def judge(self, log: Log, *, whole: bool, masked: bool) -> bool:
        self._require_a_plain_call()
        given, results = self._kept.map(lambda _, leaf: values_of(leaf)), self._results
        part = None if whole else parts.choose(given, results)
        elements = sum(tensor.numel() for tensor in given.tensors() + tensors_in(results))
        parts.require_host_memory(elements * (len(part.members) / part.batch if part else 1))
        self.is_partial = part is not None

        call, results, divided = self._in_part(part) if part else (self._kept, results, ())
        got = [
            part.of(result) if part and number in divided else on_host(as_tensor(result))
            for number, result in enumerate(results)
        ]
        on_cpu = given.map(part.of_argument if part else lambda _, leaf: on_host(leaf))
        types = {tensor.dtype for tensor in given.tensors() if is_inexact(tensor)}
        may_overflow = bool(self.site.backward) and _is_near_overflow(on_cpu)
        judged = {number: result for number, result in enumerate(got) if torch.is_tensor(result)}
        roundings = {
            number: rounding.of_result(
                given, results, as_tensor(results[number]), types, self._reduced
            )._replace(may_overflow=may_overflow, infinite_inputs=masked)
            for number in judged
        }
        verdicts = compare(judged, roundings, CallReference(on_cpu, got, self._reduced))
        if not verdicts:
            raise CannotJudge("the reference gives none of its results")

        number, worst = max(verdicts.items(), key=lambda item: item[1].share)
        if worst.share <= 1:
            log.summary.note_sound(self.operator, worst.share)
            return self._writes_outside_a_view(log)
        evidence = dict(worst.evidence)
        if part and number in divided:
            evidence["members"] = torch.tensor(part.members)
            if index := worst.worst_index:
                worst = worst._replace(worst_index=[part.members[index[0]], *index[1:]])
        log.add_wrong(self._subject(), number, worst, self._writer(call, number, evidence))
        return True

    def _writes_outside_a_view(self, log: Log) -> bool:
        copies = (each for each in leaves([*self._kept.arguments.values()]) if type(each) is Copy)
        if not (effects.written(self._call) and any(each.is_a_part for each in copies)):
            return False
        if count := fences.elements_written_outside(self._kept):
            detail = "is right, but the call also wrote to memory outside that view"
            verdict = Verdict(math.inf, math.inf, 0, detail, None, count)
            log.add_wrong(self._subject(), 0, verdict, None)
        return bool(count)

    def _in_part(self, part: Part) -> tuple[BoundCall, list[Any], list[int]]:
        """The call and the results to judge, and the numbers of those that have a batch."""
        call, results = self._kept, self._results
        name, summed = parts.summed_results(call, part)
        if summed:
            # The same kernel gives the part's share of a sum when the others' gradients are zero.
            call = call.given(**{name: part.with_others_zeroed(call.get(name))})
            pairs = enumerate(zip(results, _again(call)))
            results = [again if number in summed else first for number, (first, again) in pairs]
        tensors = [number for number, result in enumerate(results) if torch.is_tensor(result)]
        return call, results, [number for number in tensors if number not in summed]

    def repeat(self, log: Log) -> None:
        self._require_a_plain_call()
        if effects.draws_numbers(self._call) or not tensors_in(self._results):
            return
        wanted = functools.partial(effects.only_wanted, self._call)
        if found := repeating.variations(wanted(self._results), lambda: _again(self._kept)):
            number = min(found)
            log.add_variation(self._subject(), found[number], self._writer(self._kept, number, {}))

    def _subject(self) -> Subject:
        return Subject(self.operator, self.site, self._call.tensors(), self.device, self._is_ours)

    def _writer(self, call: BoundCall, number: int, evidence: dict[str, Any]) -> Any:
        written = None
        if number >= self._returned:
            written = next(
                (name, place)
                for name in effects.written(self._call)
                for place, tensor in enumerate(tensors_in(self._call.get(name)))
                if tensor is self._results[number]
            )
        return functools.partial(
            reproduce.write_call, call=call, written=written, evidence=evidence
        )


def _again(call: BoundCall) -> list[Any]:
    fresh = call.map(lambda _, leaf: restored(leaf))
    with resumed():
        results = effects.results(fresh, fresh.run())
    _wait_for_copy(fresh)
    return results


def _wait_for_copy(call: BoundCall) -> None:
    """Wait for a copy to the host that does not block, so that its result can be read."""
    if call.get("non_blocking"):
        for device in {tensor.device for tensor in call.tensors()}:
            if device.type in ("cuda", "xpu"):
                getattr(torch, device.type).current_stream(device).synchronize()


def _is_near_overflow(call: BoundCall) -> bool:
    """Whether the inputs are nearly as large as their type allows.

    `GradScaler` makes gradients so large on purpose, and expects some steps to overflow.
    """
    halves = [tensor for tensor in call.tensors() if tensor.dtype == torch.float16]
    return any(half.numel() and half.abs().max() >= rounding.NEAR_FLOAT16_LIMIT for half in halves)
