"""Shows a tool what the program saves through torch, safetensors or NumPy. This loads no torch."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from ..hooks import callers, files
from ..hooks.wrapping import attach
from ..records import events

if TYPE_CHECKING:
    from ..results.bookkeeping import Bookkeeping

# For each kind of save, the places and keywords of the object and of the file among its arguments.
_OBJECT = {events.SAVED: (0, "obj"), events.SAVED_SAFETENSORS: (0, "tensors", "tensor_dict")}
_FILE = {
    events.SAVED: (1, "f"),
    events.SAVED_SAFETENSORS: (1, "filename"),
    events.SAVED_NUMPY: (0, "file", "fname"),
}


class Save(NamedTuple):
    kind: str
    saved: Any
    path: str
    bookkeeping: Bookkeeping
    is_a_result: bool = False  # as a whole, so that it holds no settings


_listeners: list[Callable[[Save], None]] = []


class _FreshFolders(files.FileListener):
    def __init__(self) -> None:
        self.paths: set[str] = set()

    def creating(self, path: str) -> None:
        if not os.path.lexists(path):
            self.paths.add(os.path.normpath(path))


_fresh_folders = _FreshFolders()


def listen(listener: Callable[[Save], None]) -> None:
    """Have it called after each save, in the thread that saved."""
    watch()
    if listener not in _listeners:
        _listeners.append(listener)


@functools.cache
def watch() -> None:
    files.listen(_fresh_folders)
    attach("torch-save", functools.partial(_save, events.SAVED))
    attach("safetensors-save", functools.partial(_save, events.SAVED_SAFETENSORS))
    attach("numpy-save", functools.partial(_save, events.SAVED_NUMPY))


def _save(kind: str, save: Any, /, *args: Any, **kwargs: Any) -> Any:
    returned = save(*args, **kwargs)
    caller = callers.caller()
    # Torch itself saves in order to pickle a tensor, or to cache a graph.
    if caller is None or callers.package_of(caller) == "torch":
        return returned
    from ..results.bookkeeping import Bookkeeping

    if kind == events.SAVED_NUMPY:
        keywords = {name: value for name, value in kwargs.items() if name not in _FILE[kind]}
        saved = args[1] if len(args) == 2 and not keywords else [args[1:], keywords]
    else:
        saved = _argument(_OBJECT[kind], args, kwargs)
    path = _path_of(_argument(_FILE[kind], args, kwargs))
    bookkeeping = Bookkeeping(path, _fresh_folders.paths, by_a_library=callers.is_installed(caller))
    for listener in _listeners:
        listener(Save(kind, saved, path, bookkeeping))
    return returned


def _argument(places: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    place, *names = places
    return (
        args[place] if place < len(args) else next((kwargs[n] for n in names if n in kwargs), None)
    )


def _path_of(file: Any) -> str:
    """The absolute path of a file or of its name, or "" for one in memory."""
    name = file if isinstance(file, (str, bytes, os.PathLike)) else getattr(file, "name", None)
    return os.fsdecode(os.path.abspath(name)) if isinstance(name, (str, bytes, os.PathLike)) else ""
