"""The folders that a program lists, and the files that it writes or finds freshly written.

Kind        Subject  Digest                     Facts
listing     folder   of the names' order        `names`, which is the same for any order
kept-order  folder   that of its listing        The program used the names as they came, unsorted
file        path     the time of its writing    It was read
written     path                                The user's own code wrote it
"""

from __future__ import annotations

import contextlib
import itertools
import os
import stat
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from ...hooks import files
from . import log

_MOST_LISTINGS = 32
_MOST_NAMES = 1000
_ENOUGH_OPENED = 6  # files in a row. By chance, one order in 720 is that of the listing


class _Listing(NamedTuple):
    where: log.Place
    folder: str
    digest: int
    places: dict[str, int]  # of the first names
    opened: list[str]

    def is_followed_by(self, names: Iterable[str]) -> bool:
        known = list(dict.fromkeys(name for name in names if name in self.places))
        is_enough = len(known) >= min(3, len(self.places)) and known != sorted(known)
        return is_enough and known == sorted(known, key=self.places.__getitem__)


_listings: dict[str, _Listing] = {}  # by folder: the latest, until its order is seen to be kept


class _Watcher(files.FileListener):
    def __init__(self, written_since: int) -> None:
        self._written_since = written_since

    def reading(self, path: str) -> None:
        folder, name = os.path.split(os.path.normpath(path))
        listing = _listings.get(folder)
        if listing and len(listing.opened) < _ENOUGH_OPENED and name not in listing.opened:
            listing.opened.append(name)
            if len(listing.opened) == min(_ENOUGH_OPENED, len(listing.places)):
                _note_if_followed(listing, listing.opened)
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(path)
            is_fresh = stat.S_ISREG(status.st_mode) and status.st_mtime_ns >= self._written_since
            if is_fresh and status.st_size and (where := _place_for("file", path)):
                log.note("file", where, os.path.normpath(path), status.st_mtime_ns)

    def writing(self, path: str) -> None:
        if (where := _place_for("written", path)) and where.stack and not where.inner:
            log.note("written", where, os.path.normpath(path))

    def listing(self, folder: str) -> None:
        if not ((where := _place_for("listing", folder)) and where.stack):
            return
        try:
            names = os.listdir(folder)
        except (OSError, ValueError):
            return
        if len(names) > 1:
            encoded, folder = [*map(os.fsencode, names)], os.path.normpath(folder)
            order, in_order = (zlib.crc32(b"/".join(each)) for each in (encoded, sorted(encoded)))
            log.note("listing", where, folder, order, names=in_order)
            if len(_listings) < _MOST_LISTINGS:
                places = dict(zip(names[:_MOST_NAMES], itertools.count()))
                _listings[folder] = _Listing(where, folder, order, places, [])


def watch(*, written_since: int) -> None:
    files.listen(_Watcher(written_since))


def note_orders_within(dataset: Any) -> None:
    """Note each listing whose names the data set holds in the order in which they came."""
    for member in [*getattr(dataset, "__dict__", {}).values()] if _listings else ():
        if isinstance(member, (list, tuple, dict)):
            names = [*map(_name_in, itertools.islice(member, _MOST_NAMES))]
            for listing in [*_listings.values()]:
                _note_if_followed(listing, names)


def _name_in(sample: Any) -> str:
    path = sample[0] if isinstance(sample, (list, tuple)) and sample else sample
    return os.path.basename(os.fsdecode(path)) if isinstance(path, (str, os.PathLike)) else ""


def _note_if_followed(listing: _Listing, names: list[str]) -> None:
    if listing.is_followed_by(names):
        _listings.pop(listing.folder, None)
        log.note("kept-order", listing.where, listing.folder, listing.digest)


def _place_for(kind: str, path: str) -> log.Place | None:
    where = None if log.is_ours(path) or path.startswith(("/proc/", "/sys/")) else log.place()
    return where if where and log.is_wanted(kind, where) else None
