"""When a `DataLoader` starts, what its workers fetch, and which batch the program then gets.

A clue of the kind `loader` has the facts `workers`, and `draws`: whether it takes its seed from
torch's global generator. A `fetch` and a `batch` have a batch's fingerprint as their digest.

A `fetch` has the data set's class as its subject, and its method as its stack. Its facts are
`worker`, that worker's `seed`, and `indices`. If the user wrote the collate function, `collate` is
its place and `samples` a fingerprint of its input. A `batch` has its `number`, the position of
its `start`, and `has_plain_data`: whether it holds arrays or numbers beside its tensors.
"""

from __future__ import annotations

import inspect
import itertools
import threading
from typing import Any

import numpy as np
from torch.utils import data

from ...hooks import callers
from ...hooks.wrapping import attach
from ...results import contents
from .. import arguments, observer
from ..fingerprint import as_tensor, fetch, fingerprints, unobserved
from . import files, generators, log

_MOST_BATCHES = 100_000  # for each process
_MOST_INDICES = 1024
_numbers = itertools.count()
_fetched_here = threading.local()


def watch(*, batches: bool) -> None:
    """Start to note the loaders, the generators that they use and, if asked, their batches."""
    attach("loader-start", _start)
    attach("loader-fetch", _fetch if batches else _mark_fetching)
    if batches:
        attach("loader-next", _take)


def _start(start: Any, loader: data.DataLoader[Any]) -> Any:
    if (where := log.place()) and log.is_wanted("loader", where, most=1000):
        log.note("loader", where, workers=loader.num_workers, draws=loader.generator is None)
        files.note_orders_within(_innermost(loader.dataset, [])[0])
    return start(loader)


def _mark_fetching(call: Any, fetcher: Any, index: Any) -> Any:
    with generators.fetching():
        return call(fetcher, index)


def _fetch(call: Any, fetcher: Any, index: Any) -> Any:
    if not log.is_wanted("fetch", log.Place(), _MOST_BATCHES):
        return call(fetcher, index)
    facts: dict[str, Any] = {}
    collate = fetcher.collate_fn
    if own_collate := _definition(collate):

        def collate_and_note(samples: Any) -> Any:
            facts.update(collate=own_collate[0], samples=_digest(samples))
            return collate(samples)

        fetcher.collate_fn = collate_and_note
    try:
        batch = _mark_fetching(call, fetcher, index)
    finally:
        fetcher.collate_fn = collate

    dataset, indices = _innermost(fetcher.dataset, index)
    names = ["__getitems__", "__getitem__"] if indices else ["__iter__"]
    method = next(filter(None, (getattr(type(dataset), name, None) for name in names)), None)
    worker = data.get_worker_info()
    digest = _fetched_here.digest = _digest(batch)
    where = log.Place(_definition(method))
    facts.update(
        worker=worker and worker.id, seed=worker and worker.seed, indices=indices[:_MOST_INDICES]
    )
    log.note("fetch", where, type(dataset).__name__, digest, **facts)
    return batch


def _take(call: Any, iterator: Any) -> Any:
    recorder = observer.current()
    if recorder is None or not recorder.position()[0]:
        return call(iterator)
    start, _fetched_here.digest = recorder.position()[2], None
    batch = call(iterator)
    number = next(_numbers)
    if number < _MOST_BATCHES:
        recorder.add_batch(batch, number)
        digest = _digest(batch) if _fetched_here.digest is None else _fetched_here.digest
        is_plain = (
            isinstance(leaf, (np.ndarray, int, float)) for _, leaf in contents.leaves(batch)
        )
        facts = {"number": number, "start": start, "has_plain_data": any(is_plain)}
        log.note("batch", log.place() or log.Place(), "", digest, **facts)
    return batch


def _digest(batch: Any) -> int:
    with unobserved():
        leaves = [leaf for _, leaf in contents.leaves(batch)]
        prints = fingerprints([as_tensor(x) for x in leaves if contents.is_array(x)])
        fetch([prints])
    return arguments.checksum([prints, [x for x in leaves if not contents.is_array(x)]])


def _innermost(dataset: Any, index: Any) -> tuple[Any, list[Any]]:
    """The data set within any `Subset`, and the samples' indices in it. An iterable has none."""
    if isinstance(dataset, data.IterableDataset):
        return dataset, []
    indices = [*index] if isinstance(index, (list, tuple)) else [index]
    while type(dataset) is data.Subset and all(isinstance(each, int) for each in indices):
        dataset, indices = dataset.dataset, [int(dataset.indices[each]) for each in indices]
    return dataset, [each if isinstance(each, int) else str(each) for each in indices]


def _definition(function: Any) -> tuple[tuple[str, int], ...]:
    """Where the user wrote it, as a stack of one frame. It is empty for a library's function."""
    function = inspect.unwrap(getattr(function, "func", function))  # a `partial` has `func`
    if not hasattr(function, "__code__"):
        function = inspect.getattr_static(function, "__call__", None)
    code = getattr(function, "__code__", None)
    if (
        code is None
        or callers.owner_of_file(code.co_filename, function.__module__) is not callers.Owner.USER
    ):
        return ()
    return ((code.co_filename, code.co_firstlineno),)
