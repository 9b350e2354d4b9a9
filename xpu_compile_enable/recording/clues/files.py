"""The folders that a program lists, and the fresh files that it reads.

A clue of the kind `listing` has the folder as its subject, and the order of the names as its
digest. Its fact `names` is the same for any order, and `is_sorted` says whether they came sorted.
A clue of the kind `file` has the path as its subject, and the time of its writing as its digest.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import os
import stat
import zlib
from typing import Any, Callable

import wrapt

from . import log

_list_folder = os.listdir


class _Watched(wrapt.CallableObjectProxy):
    """Like the built-in function that it stands for, this does not become a method in a class."""

    def __init__(self, function: Callable[..., Any], after: Callable[..., None]) -> None:
        super().__init__(function)
        self._self_after = after

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self.__wrapped__(*args, **kwargs)
        with contextlib.suppress(OSError):  # the file may be gone again
            self._self_after(*args, **kwargs)
        return result

    def __reduce_ex__(self, protocol: Any) -> str:
        return self.__wrapped__.__name__

    def __deepcopy__(self, memo: Any) -> _Watched:
        return self


def watch(*, written_since: int) -> None:
    opened = functools.partial(_opened, written_since)

    def on_safetensors(module: Any) -> None:  # it opens its files in Rust
        module.load_file = _Watched(module.load_file, lambda filename, *_, **__: opened(filename))

    builtins.open = io.open = _Watched(io.open, opened)  # noqa: UP020
    os.listdir = _Watched(os.listdir, _listed)
    os.scandir = _Watched(os.scandir, _listed)
    wrapt.register_post_import_hook(on_safetensors, "safetensors.torch")


def _opened(written_since: int, file: Any, mode: str = "r", *_: Any, **__: Any) -> None:
    if "r" not in mode or isinstance(file, int):
        return
    status = os.stat(file)
    is_fresh = stat.S_ISREG(status.st_mode) and status.st_mtime_ns >= written_since
    if is_fresh and status.st_size and (where := _place_for("file")):
        log.note("file", where, os.fsdecode(os.path.abspath(file)), status.st_mtime_ns)


def _listed(path: Any = None) -> None:
    if isinstance(path, int) or log.is_ours(path) or not (where := _place_for("listing")):
        return
    names = [*map(os.fsencode, _list_folder(path))]
    if len(names) > 1:
        order, in_order = (zlib.crc32(b"/".join(each)) for each in (names, sorted(names)))
        folder = os.fsdecode(os.path.abspath(path or "."))
        log.note("listing", where, folder, order, names=in_order, is_sorted=order == in_order)


def _place_for(kind: str) -> log.Place | None:
    where = log.place()
    return where if where and where.stack and log.is_wanted(kind, where) else None
