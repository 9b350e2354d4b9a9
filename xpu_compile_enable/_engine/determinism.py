"""Notices when determinism is turned on, so that the operators can stay out until then."""

from __future__ import annotations

from typing import Any, Callable

from .._core.undo import Function, Undo


class Determinism:
    def __init__(self, before_it_is_on: Callable[[], None]) -> None:
        import torch

        from .._core import torch_private

        self.undo = Undo()
        self.has_been_on: bool = False
        self._announced: bool = False

        def switch(original: Function, mode: object, *args: Any, **kwargs: Any) -> Any:
            # The operators go in first: no other thread then finds determinism on without them.
            if mode is True and not self._announced:
                self.has_been_on = True
                before_it_is_on()
                self._announced = True
            return original(mode, *args, **kwargs)

        owner, name = torch_private.determinism_switch()
        self.undo.wrap(owner, name, switch, decorate=torch_private.hidden_from_dynamo)
        self.has_been_on |= torch.are_deterministic_algorithms_enabled()
