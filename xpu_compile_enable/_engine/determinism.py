"""Notices when determinism is turned on, so that no kernel of ours is registered before then."""

from __future__ import annotations

from typing import Any, Callable

from .._core.undo import Function, Undo

# The arguments that mean "on", for torch's switch and for `set_deterministic_debug_mode`.
_ON = (True, 2, "warn", "error")


class Determinism:
    def __init__(self, before_it_is_on: Callable[[], None]) -> None:
        import torch

        from .._core import torch_private

        self.undo = Undo()
        self.has_been_on: bool = False
        self._announced: bool = False

        def switch(original: Function, *args: Any, **kwargs: Any) -> Any:
            mode = args[0] if args else kwargs.get("mode", kwargs.get("debug_mode"))
            # Register our kernels first, so that no thread finds determinism on without them.
            if isinstance(mode, (int, str)) and mode in _ON and not self._announced:
                self.has_been_on = True
                before_it_is_on()
                self._announced = True
            return original(*args, **kwargs)

        for owner, name in torch_private.determinism_switches():
            self.undo.wrap(
                owner,
                name,
                switch,
                copies=owner is torch,
                decorate=torch_private.hidden_from_dynamo,
            )
        self.has_been_on |= torch.are_deterministic_algorithms_enabled()
