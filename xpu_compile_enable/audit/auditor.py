"""Watches one thread's operators and graphs, and picks the calls that are judged."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import enum
import functools
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any, Callable

import torch

from ..portable.suspension import suspended
from ..recording import dispatch, formulas, operators
from ..recording._torch_private import no_torch_function, schema_of
from ..recording.observer import Observer
from ..recording.sites import Sites
from . import _torch_private
from .calls import BoundCall, tensors_in
from .case import Case
from .findings import COMPILED, LIKE_ANOTHER, Birth, CannotJudge, Tally, reason_for
from .graphs import sources
from .graphs.case import GraphCase
from .kinds import Kind, Kinds
from .log import Log
from .nonfinite import Level, State, Tracker
from .operator_case import OperatorCase

# These ask the device about itself, or only arrange its memory.
_NO_COMPUTATIONS = [
    "_use_cudnn_ctc_loss",
    "_use_miopen_ctc_loss",
    "_fused_sdp_choice",
    "_cudnn_init_dropout_state",
    "_cudnn_rnn_flatten_weight",
    "_nested_tensor_from_mask_left_aligned",
    "_lazy_clone",
]
_NEVER_FINITE = "its inputs held NaN or infinity whenever it was called"
_HIDDEN = "autograd would use another formula for it if it were watched"


class _Turn(enum.Enum):
    """Why a call is judged, whatever its results hold."""

    FIRST = enum.auto()  # of its kind
    LATER = enum.auto()


class Auditor(Observer):
    """Observes one thread. The program gets the result of its own call, untouched."""

    def __init__(self, reproduce_in: Path | None = None) -> None:
        self._log, self._kinds, self._tracker = Log(reproduce_in), Kinds(), Tracker()
        self._sites = Sites()
        self._steps = 0
        self._postponed: dict[Hashable, str] = {}  # kinds that wait for finite inputs
        self._is_busy = False  # inside a graph, or judging
        self._awaiting_node: torch.Tensor | None = None
        sources.auditors.add(self)
        sources.start_keeping()

    def end_step(self, optimizer: Any) -> None:
        self._steps += 1

    def summary(self) -> Tally:
        waiting = collections.Counter((name, _NEVER_FINITE) for name in [*self._postponed.values()])
        unchecked = self._log.summary.unchecked.copy() + waiting
        if dispatch.notes:
            unchecked[COMPILED, "this torch hides the graphs that Inductor compiles"] = 1
        nan = self._tracker.at_the_loss
        return dataclasses.replace(self._log.summary, unchecked=unchecked, nan=nan)

    def report(self) -> dict[str, Any]:
        return self.summary().as_json()

    def call_on_subclass(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        operator = operators.describe(function)
        if operator.role is operators.Role.COMPUTES and not self._is_busy:
            self.has_seen_work = True
            self._log.skip_once(operator.name, "a tensor subclass serves it")
        return function(*args, **kwargs)

    def call_operator(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        run = functools.partial(function, *args, **kwargs)
        if self._is_busy:
            return run()
        operator = operators.describe(function)
        if self._awaiting_node is not None:
            self._keep_usual_formula()
        if operator.role is not operators.Role.COMPUTES:
            self._sites.passing()
            return run()
        site = self._sites.here()
        if schema_of(function) is None:
            self._log.skip_once(operator.name, "it takes a function or a kernel")
            return run()
        call = BoundCall.of(function, args, kwargs)
        if call.name in _NO_COMPUTATIONS or not (operator.written or schema_of(function).returns):
            return run()
        with self._guarded(operator.name):
            self._tracker.look_for_the_loss(call)
        returned = self._watch(operator.name, lambda: OperatorCase(call, site), run)
        if operator.written:
            written = tensors_in([call.get(name) for _, name in operator.written])
            self._sites.wrote(written, call.tensors())
        if operator.has_another_formula:
            self._awaiting_node = returned
        return returned

    def _keep_usual_formula(self) -> None:
        """The program must get the bits that it gets without the audit."""
        result, self._awaiting_node = self._awaiting_node, None
        if result is not None and result.grad_fn is not None:
            name = result.grad_fn.name()
            formulas.run_unobserved(result.grad_fn, lambda *_: self._log.skip_once(name, _HIDDEN))

    def call_graph(self, run: Callable[[], Any], graph: Any, boxed: list[Any]) -> Any:
        if self._is_busy:
            return run()
        site = self._sites.here()
        self._log.summary.compiled = True
        return self._watch(COMPILED, lambda: GraphCase(graph, boxed, site), run)

    def _watch(self, name: str, make_case: Callable[[], Case], run: Callable[[], Any]) -> Any:
        self._is_busy = self.has_seen_work = True
        is_ready = False
        try:
            with self._guarded(name):
                case = make_case()
                turn, given = self._prepare(case)
                is_ready = True
            returned = run()
            if is_ready:
                with self._guarded(name):
                    self._conclude(case, returned, turn, given)
            return returned
        finally:
            self._is_busy = False

    @contextlib.contextmanager
    def _guarded(self, name: str) -> Iterator[None]:
        """List the call as not judged if the audit fails, so that the program never fails.

        The references are stock's, also in the portable mode.
        """
        try:
            with suspended(), _unseen() if name == COMPILED else contextlib.nullcontext():
                yield
        except Exception as error:
            self._log.skip_once(name, reason_for(error))

    def _prepare(self, case: Case) -> tuple[_Turn | None, State | None]:
        """Whether it is this call's turn to be judged, and what its inputs hold, if needed."""
        kind = case.kind
        turn = self._turn_of(kind, case.operator) if kind else None
        # Inputs that stay as they are need a look only if a result is not finite.
        given = self._tracker.state_of(case.inputs()) if turn or case.changes_inputs else None
        if kind and turn and given and given.level > Level.MASKED:
            if turn is _Turn.FIRST:
                self._postponed[kind.exact] = case.operator
            turn = None
        if kind:
            self._log.summary.calls += 1
            case.keep_inputs(on_host=bool(turn))
        return turn, given

    def _turn_of(self, kind: Kind, operator: str) -> _Turn | None:
        is_due = self._kinds.is_due_again(kind)
        if self._kinds.is_known(kind, self._steps):
            return _Turn.LATER if is_due else None
        if self._kinds.is_like_a_known_one(kind, self._steps):
            self._settle(kind)
            self._log.skip(operator, LIKE_ANOTHER)
            return None
        return _Turn.FIRST

    def _settle(self, kind: Kind) -> None:
        self._kinds.add(kind, self._steps)
        self._postponed.pop(kind.exact, None)

    def _conclude(self, case: Case, returned: Any, turn: _Turn | None, given: State | None) -> None:
        results, scratch = case.take(returned)
        self._tracker.note_scratch(scratch)
        made = self._tracker.state_of(results)
        if not (turn or made.level):
            return
        given = given or self._tracker.state_of(case.inputs())
        is_birth = made.level > given.level
        # Filling a mask with minus infinity is worth judging once.
        is_suspect = made.level > max(given.level, case.asks_for) and given.level <= Level.MASKED
        verdict = "it ran on the CPU" if case.kind is None else "it was not judged"
        if case.kind and (turn or is_suspect):
            if is_new := turn is _Turn.FIRST:
                self._settle(case.kind)
            verdict = self._judge(case, is_new, is_suspect, given) or verdict
        if made.level:
            birth = given.birth if not is_birth else None
            if birth is None:
                birth = Birth(
                    value="NaN" if made.level is Level.NAN else "infinity",
                    step=self._steps,
                    verdict=verdict if is_birth else "its input held it already",
                    source=given.birth,
                    **case.birthplace(),
                )
            self._tracker.note(made, birth)

    def _judge(self, case: Case, is_new: bool, is_suspect: bool, given: State) -> str | None:
        """Returns what the reference says of the call, unless there is none."""
        summary, verdict = self._log.summary, None
        try:
            try:
                is_wrong = case.judge(self._log, whole=is_suspect, masked=bool(given.level))
                verdict = "the CPU gives another result" if is_wrong else "the CPU agrees"
                summary.judged += is_new
                summary.judged_in_part += is_new and case.is_partial
                self.progress = f"kinds of call judged: {summary.judged:,}"
            except Exception as error:
                (self._log.skip if is_new else self._log.skip_once)(
                    case.operator, reason_for(error)
                )
            if is_new:
                with contextlib.suppress(CannotJudge):  # `judge` has given the same reason
                    case.repeat(self._log)
        finally:
            case.restore_generators()
        return verdict


@contextlib.contextmanager
def _unseen() -> Iterator[None]:
    """Hide the audit's own operators from every mode, and from autocast.

    A graph is called from the program's own context, unlike an operator's handler.
    """
    without_modes, no_autocast = _torch_private.without_modes, _torch_private.no_autocast
    with without_modes(), no_torch_function(), no_autocast(), torch.no_grad():
        yield
