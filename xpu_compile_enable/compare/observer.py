"""Is shown the work of one thread, and sketches its results."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Callable

import torch
from torch import Tensor, nn

from ..hooks import callers
from ..recording import _torch_private, operators
from ..recording.fingerprint import unobserved
from ..recording.observer import Observer
from ..recording.saving import Save
from ..recording.training import parameters_of
from ..records import baseline, sketches
from ..records.events import Site
from ..records.sketches import Habits, Key, Measurement
from . import names, randomness
from .arithmetic import Arithmetic
from .sketchbook import Sketchbook
from .subjects import Variant

_EVERY_STEP_UNTIL = 10  # later, only powers of two are kept, so a long run stays small
_GROUP = 2**26  # elements


class Measurer(Observer):
    sees_gradients = True

    def __init__(self, path: Path, variant: Variant, strangers: Iterable[nn.Module] = ()) -> None:
        self.folder, self._path, self.variant = path.parent, path, variant
        self._arithmetic = Arithmetic(in_float32=variant.in_float32, shake=variant.shake)
        self._randomness = randomness.Randomness(with_dropout=variant.with_dropout)
        self._book = Sketchbook(lambda: self._randomness.checksum)
        self._names = names.Names(strangers)
        self._lines: dict[str, Site] = {}  # where each module was first called, by its label
        self._last_output: tuple[Callable[[], Any], int] = lambda: None, 0  # and its version
        self._steps, self._weights_of_step = 0, -1
        self._skipped_steps = 0
        self._is_in_graph = False

    def call_operator(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self.has_seen_work = True
        traits = operators.describe(function)
        if traits.is_random:
            return self._randomness.call(function, args, kwargs, in_graph=self._is_in_graph)
        if traits.name.endswith("rng_state"):  # a compiled checkpoint draws within this operator
            self._randomness.drawn_apart.add("a compiled checkpoint")
        if traits.name == "aten::native_dropout_backward" and not self.variant.with_dropout:
            return randomness.backward_keeping_all(*args)
        return self._arithmetic.call(function, args, kwargs, in_graph=self._is_in_graph)

    def call_graph(self, run: Callable[[], Any], graph: Any, boxed: list[Any]) -> Any:
        self.has_seen_work = True
        was_in_graph, self._is_in_graph = self._is_in_graph, True
        try:
            return run()
        finally:
            self._is_in_graph = was_in_graph

    def enter_module(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        if not self._steps and (call := self._call_of(module)):
            is_a_model, site, keywords = call
            if is_a_model:
                self._add_batch(sketches.INPUT, module, [args, keywords], site)
            elif args and isinstance(args[0], Tensor) and not self._is_the_last_output(args[0]):
                self._add_batch(sketches.INPUT, module, args[0], site)

    def leave_module(self, module: nn.Module, output: Any) -> None:
        if (self._steps and module.training) or not (call := self._call_of(module)):
            return
        is_a_model, site, _ = call
        if not self._steps or (is_a_model and not torch.is_grad_enabled()):
            what = sketches.RETURNED if is_a_model else sketches.OUTPUT
            self._add_batch(what, module, output, site)
        if isinstance(output, Tensor):
            self._last_output = weakref.ref(output), _torch_private.version_of(output)

    def begin_step(self, optimizer: Any, loss_scale: Any) -> None:
        if loss_scale is not None:
            gradients = [each.grad for each in parameters_of(optimizer) if each.grad is not None]
            with unobserved():
                self._skipped_steps += not all(each.sum().isfinite() for each in gradients)

    def add_gradients(self, optimizer: Any) -> None:
        parameters = parameters_of(optimizer)
        self._names.note_trained(parameters)
        self.has_seen_work = True
        if not self._steps:
            self._add_weights()
        if self._steps != self._period():
            return
        # A fused optimizer divides by the loss's scale itself.
        scale, own = getattr(optimizer, "grad_scale", None), set(map(id, parameters))
        members = [each for each in self._names.members() if id(each.tensor) in own]
        self._add_members(
            member._replace(what=sketches.GRADIENT, tensor=_gradient_of(member.tensor, scale))
            for member in reversed(members)  # as the backward pass reaches them
            if member.tensor.requires_grad
        )

    def end_step(self, optimizer: Any) -> None:
        self._steps += 1
        if self._steps & (self._steps - 1) == 0:
            self._add_weights()

    def add_save(self, save: Save) -> None:
        self.has_seen_work = True
        with unobserved():
            self._book.add_saved(self._period(), save, _line_of_the_user())

    def stop(self) -> None:
        self._add_weights()

    def end_program(self) -> None:
        """An averaged model may have changed since the last step, so this replaces that step's."""
        if not any(hasattr(each.tensor, "full_tensor") for each in self._names.members()):
            self._add_weights(again=True)  # shards can no longer be gathered

    def report(self) -> dict[str, Any]:
        drawn = self._randomness
        habits = Habits(
            narrow=sorted(self._arithmetic.narrow),
            dropout=dict(drawn.dropout),
            drawn_by=sorted(drawn.drawn_by),
            drawn_apart=sorted(drawn.drawn_apart),
            loaders=[],
            draws=drawn.checksum,
            skipped_steps=self._skipped_steps,
        )
        run = Measurement({**self._book.sketches}, self._steps, False, habits, [])
        with contextlib.suppress(baseline.BadRecord):  # the run is over, and its folder is gone
            baseline.write(baseline.Baseline({"": (run, {})}), self._path.with_suffix(".sketches"))
        return {"file": self._path.with_suffix(".sketches").name}

    def _period(self) -> int:
        """The step under which a result is kept."""
        steps = self._steps
        return steps if steps < _EVERY_STEP_UNTIL else 1 << (steps - 1).bit_length()

    def _call_of(self, module: nn.Module) -> tuple[bool, Site, dict[str, Any]] | None:
        """Whether a whole model is called, where, and with which keywords.

        None for a call that repeats another: a checkpoint's, or that of a module by its wrapper.
        """
        if _torch_private.running_autograd_node() is not None:
            return None
        frames = (each for each in callers.frames() if each.f_code is _torch_private.MODULE_CALL)
        own, *outer = [frame.f_locals for frame in frames]
        if outer and names.unwrapped(outer[0]["self"]) is names.unwrapped(module):
            return None
        self._names.of(module)
        site = _line_of_the_user()._replace(module=self._names.label(module))
        self._lines.setdefault(site.module, site)
        return not outer and names.has_weights(module), site, own["kwargs"]

    def _is_the_last_output(self, tensor: Tensor) -> bool:
        reference, version = self._last_output
        return reference() is tensor and _torch_private.version_of(tensor) == version

    def _add_batch(self, what: str, module: nn.Module, value: Any, site: Site) -> None:
        with unobserved():
            self._book.add_batch(Key(self._period(), what, self._names.of(module)), value, site)

    def _add_weights(self, *, again: bool = False) -> None:
        if self._weights_of_step == self._steps and not again:
            return
        self._weights_of_step = self._steps
        for key in [key for key in self._book.sketches if key.step == self._steps]:
            if key.what in sketches.OF_A_MODEL:
                del self._book.sketches[key]
        # At the start, the first pass has already changed the buffers.
        members = self._names.members()
        self._add_members(each for each in members if self._steps or each.what != sketches.BUFFER)

    def _add_members(self, members: Iterable[names.Member]) -> None:
        """Sketch them in groups, which needs few waits, and keeps few gathered shards alive."""
        here, group, size = _line_of_the_user(), [], 0
        for member in members:
            tensor: Any = member.tensor
            if hasattr(tensor, "full_tensor"):  # every rank comes here, in the same order
                with torch.no_grad():
                    tensor = tensor.full_tensor()
            site = self._lines.get(member.module) or here._replace(module=member.module)
            group.append((Key(self._steps, member.what, member.name), tensor, site))
            if (size := size + tensor.numel()) > _GROUP:
                with unobserved():
                    self._book.add_whole(group)
                group, size = [], 0
        with unobserved():
            self._book.add_whole(group)


def _gradient_of(parameter: Tensor, scale: Tensor | None) -> Tensor:
    with torch.no_grad():
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        return gradient if scale is None else gradient / scale.to(gradient.device)


def _line_of_the_user() -> Site:
    """The innermost line of the user's own code, or else of a library's."""
    for owner in (callers.Owner.USER, callers.Owner.LIBRARY):
        for frame in callers.frames():
            if callers.owner_of(frame) is owner:
                return Site(frame.f_code.co_filename, frame.f_lineno or 0)
    return Site()
