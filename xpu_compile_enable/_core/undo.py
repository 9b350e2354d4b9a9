"""Records the changes that one patch makes, so that they can be undone."""

from __future__ import annotations

import functools
import inspect
import sys
from contextlib import ExitStack
from types import ModuleType
from typing import Any, Callable

Function = Callable[..., Any]


class Undo(ExitStack):
    """One patch's changes. `close()` undoes them, for `disable()` or after a failed `apply`."""

    def __init__(self) -> None:
        super().__init__()
        self._wrappers: list[tuple[object, str, Function]] = []
        self.notes: list[Callable[[], str]] = []  # each gives a remark for the patch's status
        self.armed: set[object] = set()  # what the patch's `arm` has registered so far
        # A patch that is already applied calls this, with the cause, on finding it cannot work.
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
            # Other code may still hold this function after the undo. It then only passes calls on.
            return wrapper(original, *args, **kwargs) if live else original(*args, **kwargs)

        ours = functools.wraps(original)(decorate(call) if decorate else call)
        if isinstance(owner, ModuleType):  # pickle finds a function by these two names
            ours.__module__, ours.__qualname__ = owner.__name__, name

        def rebind(old: Function, new: Function) -> None:
            if getattr(owner, name, None) is old:
                setattr(owner, name, new)
            for module in list(sys.modules.values()) if copies else ():
                # `getattr` would make a lazy module load, so this reads the module's dictionary.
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
        """The wrapped names that other code has since replaced, so that our wrapper is not run."""
        return [
            f"{getattr(owner, '__name__', owner)}.{name}"
            for owner, name, ours in self._wrappers
            if not _leads_to(getattr(owner, name, None), ours)
        ]


def _leads_to(function: Any, ours: Function) -> bool:
    return inspect.unwrap(function, stop=lambda layer: layer is ours) is ours
