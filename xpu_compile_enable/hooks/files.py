"""Announces each file that this process is about to read or change, and each folder it lists.

Python's audit events cover all that goes through `open`, `os`, `pathlib` and `shutil`. The table
has the native code that goes round them.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from typing import Any, Callable

from .wrapping import attach


class FileListener:
    """Each method gets an absolute path, before the call. An error in one stops that call."""

    def reading(self, path: str) -> None:
        pass

    def listing(self, folder: str) -> None:
        pass

    def writing(self, path: str) -> None:
        """The file's content is about to change, through any symbolic link."""

    def creating(self, path: str) -> None:
        """A folder or a link is about to be made, unless the name is taken."""

    def removing(self, path: str) -> None:
        pass

    def moving(self, source: str, target: str) -> None:
        pass

    def connecting(self) -> None:
        """A request is about to go out to the network, so what is written next is a download."""


class _Announcing(threading.local):
    is_under_way = False  # a listener's own use of files is not announced


_listeners: list[FileListener] = []
_announcing = _Announcing()
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
_NAMES_OF_PATHS = ("filename", "where", "name")


def listen(listener: FileListener) -> None:
    if not _listeners:
        sys.addaudithook(_on_event)
        attach("native-write-to-first", functools.partial(_natively, "writing", 0))
        attach("native-write-to-second", functools.partial(_natively, "writing", 1))
        attach("native-read", functools.partial(_natively, "reading", 0))
        attach("hdf5", _open_hdf5)
    _listeners.append(listener)


def _announce(action: str, *paths: str | None) -> None:
    if _announcing.is_under_way or None in paths:
        return
    _announcing.is_under_way = True
    try:
        for listener in _listeners:
            getattr(listener, action)(*paths)
    finally:
        _announcing.is_under_way = False


def _absolute(path: Any, folder_descriptor: int | None = None) -> str | None:
    """The absolute path. None for anything but a path, such as a file that is open already."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        return None
    name = os.fsdecode(path)
    if os.path.isabs(name):
        return name
    is_in_this_folder = folder_descriptor in (None, -1)
    try:
        folder = (
            os.getcwd() if is_in_this_folder else os.readlink(f"/proc/self/fd/{folder_descriptor}")
        )
    except OSError:
        return None
    return os.path.join(folder, name)


def _open(path: Any, _mode: Any, flags: int) -> None:
    if not flags & (os.O_WRONLY | os.O_TRUNC):
        _announce("reading", _absolute(path))
    if flags & _WRITES:
        _announce("writing", _absolute(path))


_EVENTS: dict[str, Callable[..., None]] = {
    "open": _open,
    "os.truncate": lambda path, _size: _announce("writing", _absolute(path)),
    "_winapi.CopyFile2": lambda _source, path, _flags: _announce("writing", _absolute(path)),
    "os.mkdir": lambda path, _mode, at: _announce("creating", _absolute(path, at)),
    "os.symlink": lambda _source, path, at: _announce("creating", _absolute(path, at)),
    "os.link": lambda _source, path, _from, at: _announce("creating", _absolute(path, at)),
    "os.remove": lambda path, at: _announce("removing", _absolute(path, at)),
    "os.rmdir": lambda path, at: _announce("removing", _absolute(path, at)),
    "os.rename": lambda source, target, source_at, target_at: _announce(
        "moving", _absolute(source, source_at), _absolute(target, target_at)
    ),
    "os.listdir": lambda path: _announce("listing", _absolute(path or ".")),
    "os.scandir": lambda path: _announce("listing", _absolute(path or ".")),
    "socket.connect": lambda _socket, address: _connect(address),
    "urllib.Request": lambda *_: _announce("connecting"),
}


def _connect(address: Any) -> None:
    if isinstance(address, tuple):  # a path is a socket between two processes of this machine
        _announce("connecting")


def _on_event(event: str, args: tuple[Any, ...]) -> None:
    if event in _EVENTS:
        _EVENTS[event](*args)


def _natively(action: str, place: int, call: Any, *args: Any, **kwargs: Any) -> Any:
    named = (kwargs[name] for name in _NAMES_OF_PATHS if name in kwargs)
    _announce(action, _absolute(args[place] if place < len(args) else next(named, None)))
    return call(*args, **kwargs)


def _open_hdf5(call: Any, *args: Any, **kwargs: Any) -> Any:
    mode = args[2] if len(args) > 2 else kwargs.get("mode", "r")
    return _natively("reading" if mode == "r" else "writing", 1, call, *args, **kwargs)
