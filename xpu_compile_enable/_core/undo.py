"""The changes that one patch has made, and the way back."""

from __future__ import annotations

import functools
import inspect
import sys
from contextlib import ExitStack
from types import ModuleType
from typing import Any, Callable

Function = Callable[..., Any]


class Undo(ExitStack):
    """Closing it serves `disable()` and the rollback of a half-applied patch alike."""

    def __init__(self) -> None:
        super().__init__()
        self._wrappers: list[tuple[object, str, Function]] = []
        self.notes: list[Callable[[], str]] = []  # what the patch has to add to its status
        self.armed: set[object] = set()  # what its `arm` has put in so far
        # The patch calls this with the cause if it finds, after it went in, that it cannot work.
        self.withdraw: Callable[[Exception], None] = lambda cause: self.close()

    def wrap(
        self,
        owner: object,
        name: str,
        wrapper: Function,
        *,
        copies: bool = False,
        decorate: Callable[[Function], Function] | None = None,
    ) -> None:
        """Make `owner.name(...)` call `wrapper(original, ...)`.

        With `copies`, also in every module that imported the function by name.
        """
        original = getattr(owner, name)
        live = True

        def call(*args: Any, **kwargs: Any) -> Any:
            # Someone may still hold this after the undo, so it must then do nothing of its own.
            return wrapper(original, *args, **kwargs) if live else original(*args, **kwargs)

        ours = functools.wraps(original)(decorate(call) if decorate else call)
        if isinstance(owner, ModuleType):  # pickle finds a function by these two names
            ours.__module__, ours.__qualname__ = owner.__name__, name

        def rebind(old: Function, new: Function) -> None:
            if getattr(owner, name, None) is old:
                setattr(owner, name, new)
            for module in list(sys.modules.values()) if copies else ():
                # Not getattr: it would wake lazy modules.
                if type(module) is ModuleType and vars(module).get(name) is old:
                    setattr(module, name, new)

        def restore() -> None:
            nonlocal live
            live = False
            rebind(ours, original)

        self.callback(restore)
        rebind(original, ours)
        self._wrappers.append((owner, name, ours))

    def displaced(self) -> list[str]:
        """The names that no longer lead to our wrapper."""
        return [
            f"{getattr(owner, '__name__', owner)}.{name}"
            for owner, name, ours in self._wrappers
            if not _leads_to(getattr(owner, name, None), ours)
        ]


def _leads_to(function: Any, ours: Function) -> bool:
    return inspect.unwrap(function, stop=lambda layer: layer is ours) is ours
