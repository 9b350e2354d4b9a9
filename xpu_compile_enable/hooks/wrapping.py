"""Attaches handlers to the rows of the table. Each target is wrapped once."""

from __future__ import annotations

import contextlib
import ctypes
import fnmatch
import functools
import gc
import operator
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Callable

import wrapt

from .._core.log import logger
from .table import HOOKS

Function = Callable[..., Any]

_handlers: dict[str, list[Function]] = {}


def attach(name: str, handler: Function, *, if_absent: Callable[[], None] | None = None) -> None:
    """Make each target of the hook call `handler(original, *args, **kwargs)`.

    A method's instance is the first of `args`. A target is wrapped when its module is imported.
    If a hook has several handlers, the one that came last is called first.
    A target that does not exist raises RuntimeError, or calls `if_absent` if that is given.
    """
    is_new = name not in _handlers
    if handler not in _handlers.setdefault(name, []):
        _handlers[name].append(handler)
    if is_new:
        for module, paths in HOOKS[name].targets.items():
            install = functools.partial(_install, name, paths.split(), if_absent)
            wrapt.register_post_import_hook(install, module)


@contextlib.contextmanager
def attached(name: str, handler: Function) -> Iterator[None]:
    """As `attach`, but only while this is open, and with a plain function that Dynamo can trace.

    TorchScript would refuse such a function, so it cannot stay.
    """
    with contextlib.ExitStack() as undo:
        for module, paths in HOOKS[name].targets.items():
            for path in paths.split():
                ((owner, attribute),) = _find(sys.modules[module], path)
                undo.callback(setattr, owner, attribute, original := getattr(owner, attribute))
                setattr(owner, attribute, _calling(handler, original))
        yield


def _calling(handler: Function, original: Function) -> Function:
    return lambda *args, **kwargs: handler(original, *args, **kwargs)


def after_import(module: str, function: Callable[[Any], object]) -> None:
    """Call the function with the module once that is imported, which may be now."""
    wrapt.register_post_import_hook(function, module)


def _install(
    name: str, paths: list[str], if_absent: Callable[[], None] | None, module: ModuleType
) -> None:
    for path in paths:
        found = _find(module, path.lstrip("?"))
        for owner, attribute in found:
            logger.debug("wrapping %s (%s): %s", path, name, HOOKS[name].reason)
            _assign(owner, attribute, _wrapper(name, owner, attribute))
        if not found and not path.startswith("?"):
            if if_absent is None:
                raise RuntimeError(f"xpu-compile-enable needs {module.__name__}.{path} for {name}")
            if_absent()


def _find(module: ModuleType, path: str) -> list[tuple[Any, str]]:
    parent, _, pattern = path.rpartition(".")
    try:
        owner = operator.attrgetter(parent)(module) if parent else module
    except AttributeError:
        return []
    return [(owner, attribute) for attribute in fnmatch.filter(dir(owner), pattern)]


def _wrapper(name: str, owner: Any, attribute: str) -> Any:
    original, handlers = getattr(owner, attribute), _handlers[name]

    def call(*args: Any, **kwargs: Any) -> Any:
        inner = original
        for handler in handlers:
            inner = functools.partial(handler, inner)
        return inner(*args, **kwargs)

    if HOOKS[name].is_untraced:
        call = sys.modules["torch"].compiler.disable(call)
    if isinstance(owner, ModuleType):
        return _ModuleFunction(original, call, f"{owner.__name__}:{attribute}")
    method = functools.wraps(original)(call)
    # Pickle finds a method by these two names.
    method.__module__, method.__qualname__ = owner.__module__, f"{owner.__qualname__}.{attribute}"
    return method


class _ModuleFunction(wrapt.CallableObjectProxy):
    """Looks like the original to code that inspects it, as TorchScript does, and can be pickled."""

    def __init__(self, original: Function, call: Function, address: str) -> None:
        super().__init__(original)
        self._self_call, self._self_address = call, address

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._self_call(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        import pkgutil

        return pkgutil.resolve_name, (self._self_address,)

    def __deepcopy__(self, memo: Any) -> _ModuleFunction:
        return self


def _assign(owner: Any, attribute: str, wrapper: Any) -> None:
    try:
        setattr(owner, attribute, wrapper)
    except TypeError:
        # A class written in C refuses. A subclass in its place would miss the instances that
        # exist already, and would fail every test of an instance's exact type.
        (members,) = gc.get_referents(vars(owner))
        members[attribute] = wrapper
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
