"""Which saved values are no result: logs, dates, durations, settings and a fresh folder's name."""

from __future__ import annotations

import functools
import numbers
import os
import re
import sys
import time
from collections.abc import Collection
from typing import Any

import numpy as np

from .._core import masking
from .contents import Steps, is_array

# What a value's name may say that it is.
_TIMES = {
    *("time", "times", "timestamp", "timing", "timings", "date", "duration", "durations"),
    *("elapsed", "took", "runtime", "seconds", "second", "secs", "sec", "ms", "minutes", "hours"),
    *("latency", "latencies", "speed", "throughput", "eta", "fps"),
}
_IDENTITIES = {"pid", "host", "hostname", "uuid", "run id", "run name", "job id"}
_LOGS = {"log", "logs", "message", "messages"}
_SETTINGS = {"args", "argv", "command"}
_RANDOM_STATES = {"random", "random state", "random states"}

_A_DAY = 24 * 3600
_DATE = re.compile(r"\d{4}([-/.])\d\d?\1\d\d?([T _-][\d:._+Z-]+)?")
_OF_THE_MOMENT = re.compile(
    r"\d:\d\d:\d\d"  # the time of day
    r"|\d\.\d+ ?(m?s|sec|seconds|min|minutes)\b"
    r"|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"  # a UUID
)


class Bookkeeping:
    """Judges the values of one save. `fresh_folders` are those that this process has made."""

    def __init__(self, file: str, fresh_folders: Collection[str], *, by_a_library: bool) -> None:
        self._file_name = os.path.splitext(os.path.basename(file))[0]
        self._fresh_names = {os.path.basename(folder) for folder in fresh_folders}
        self.by_a_library = by_a_library
        self._secrets = masking.secrets_in(sys.argv)
        self._today = re.compile(
            time.strftime(r"(%Y|\b%y)\W?_?%m\W?_?%d|%b\W?%d|%d\W%m\W%Y|%m\W%d\W%Y")
            + rf"|(?<!\d){int(time.time()) // 10**6}\d{{6}}"
        )

    def covers(self, path: Steps, leaf: Any) -> bool:
        names = [step for step in path if isinstance(step, str)] or [self._file_name]
        phrases = [*map(_phrase, names)]
        own_words = set(phrases[-1].split())
        if any(each in _RANDOM_STATES or "rng" in each.split() for each in phrases):
            return True  # it matters only through what it draws
        if is_array(leaf):
            is_series = isinstance(leaf, np.ndarray) and leaf.ndim <= 1
            is_a_time = is_series and leaf.dtype.kind == "f" and bool(own_words & _TIMES)
            return is_a_time or (is_series and leaf.dtype.kind in "mM")
        if self.by_a_library or _SETTINGS.intersection(phrases) or phrases[-1] in _IDENTITIES:
            return True
        if any(_phrase(name) in _TIMES for name in names) or own_words & _TIMES:
            return True
        if isinstance(leaf, str):
            is_one_of_many = bool(path) and isinstance(path[-1], int)
            names_a_folder = not is_one_of_many and self._names_a_folder(leaf)
            return bool(own_words & _LOGS) or names_a_folder or self.covers_text(leaf)
        return isinstance(leaf, numbers.Real) and _is_the_time(leaf)

    def covers_text(self, text: str) -> bool:
        """Whether the text is of this run alone. It may be a key, or one of a list of labels."""
        folders = re.split(r"[/\\]", text)
        is_fresh = len(folders) > 1 and not self._fresh_names.isdisjoint(folders)
        is_dated = _DATE.fullmatch(text) or self._today.search(text) or _OF_THE_MOMENT.search(text)
        is_secret = text in self._secrets or masking.masked_text(text, self._secrets) != text
        return bool(is_fresh or is_dated or is_secret)

    def _names_a_folder(self, text: str) -> bool:
        is_a_path = "/" in text or os.sep in text
        return text in self._fresh_names or (is_a_path and not os.path.isfile(text))


@functools.lru_cache(maxsize=4096)
def _phrase(name: str) -> str:
    return " ".join(masking.words_of(name))


def _is_the_time(number: Any) -> bool:
    """Whether a number is about now, in seconds, milliseconds, microseconds or nanoseconds."""
    now = time.time()
    return any(
        (now - _A_DAY) * unit < number < (now + _A_DAY) * unit for unit in (1, 1e3, 1e6, 1e9)
    )
