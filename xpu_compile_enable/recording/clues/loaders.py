"""When a `DataLoader` starts, what its workers fetch, and which batch the program then gets.

A clue of the kind `loader` has the facts `workers`, and `draws`: whether it takes its seed from
torch's global generator. A `fetch` and a `batch` have a batch's fingerprint as their digest.

A `fetch` has the data set's class as its subject, and its method as its stack. Its facts are
`worker`, that worker's `seed`, and `indices`. If the user wrote the collate function, `collate` is
its place and `samples` a fingerprint of its input. A `batch` has its `number`, and the position of
its `start`.
"""

from __future__ import annotations

import inspect
import itertools
import threading
from typing import Any

import torch
import wrapt
from torch.utils import data

from ...launch import callers
from ...records import events
from .. import _torch_private, arguments, contents, observer
from ..fingerprint import fetch, fingerprints
from ..journal import unobserved
from . import generators, log

_MOST_BATCHES = 100_000  # for each process
_MOST_INDICES = 1024
_numbers = itertools.count()
_fetched_here = threading.local()


def watch(*, batches: bool) -> None:
    wrapt.wrap_function_wrapper(data.DataLoader, "__iter__", _start)
    if batches:
        wrapt.wrap_function_wrapper(_torch_private.LoaderIterator, "__next__", _take)
        for fetcher in _torch_private.FETCHERS:
            wrapt.wrap_function_wrapper(fetcher, "fetch", _fetch)


def _start(start: Any, loader: data.DataLoader[Any], args: Any, kwargs: Any) -> Any:
    if (where := log.place()) and log.is_wanted("loader", where, most=1000):
        log.note("loader", where, workers=loader.num_workers, draws=loader.generator is None)
    return start(*args, **kwargs)


def _fetch(call: Any, fetcher: Any, args: Any, kwargs: Any) -> Any:
    if not log.is_wanted("fetch", log.Place(), _MOST_BATCHES):
        return call(*args, **kwargs)
    facts: dict[str, Any] = {}
    collate = fetcher.collate_fn
    if own_collate := _definition(collate):

        def collate_and_note(samples: Any) -> Any:
            facts.update(collate=own_collate[0], samples=_digest(samples))
            return collate(samples)

        fetcher.collate_fn = collate_and_note
    try:
        with generators.fetching():
            batch = call(*args, **kwargs)
    finally:
        fetcher.collate_fn = collate

    dataset, indices = _innermost(fetcher.dataset, args[0])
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


def _take(call: Any, _iterator: Any, args: Any, kwargs: Any) -> Any:
    recorder: Any = observer.current()
    if not hasattr(recorder, "origins"):
        return call(*args, **kwargs)
    start, _fetched_here.digest = recorder.count, None
    batch = call(*args, **kwargs)
    number = next(_numbers)
    if number < _MOST_BATCHES:
        digest = _fetched_here.digest
        with unobserved():
            tensors = [leaf for _, leaf in contents.leaves(batch) if torch.is_tensor(leaf)]
            unknown = [t for t in tensors if recorder.origins.writer(t) == events.NO_WRITER]
            recorder.origins.note_access(events.writer_for_batch(number), unknown, may_write=True)
        digest = _digest(batch) if digest is None else digest
        log.note("batch", log.place() or log.Place(), "", digest, number=number, start=start)
    return batch


def _digest(batch: Any) -> int:
    with unobserved():
        leaves = [leaf for _, leaf in contents.leaves(batch)]
        prints = fingerprints([contents.as_tensor(x) for x in leaves if contents.is_array(x)])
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
