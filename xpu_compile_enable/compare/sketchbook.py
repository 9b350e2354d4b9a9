"""The sketches of one thread. Those with the same key are joined as they come."""

from __future__ import annotations

import collections
import numbers
import os
import re
import zlib
from typing import Any, Callable

import numpy as np
import torch
from torch import Tensor

from ..recording.saving import Save
from ..recording.training import is_real
from ..records import sketches
from ..records.events import Site
from ..records.sketches import Key, Sketch
from ..results import contents
from . import names, sketching

_MOST_FIELDS = 4000  # of one save. Beyond that, its deepest ones are joined
_MOST_OUTPUTS = 16  # of one module


class Sketchbook:
    def __init__(self, draws_so_far: Callable[[], int]) -> None:
        self.sketches: dict[Key, Sketch] = {}
        self._draws_so_far = draws_so_far
        self._lengths: collections.Counter[Any] = collections.Counter()  # of each saved field

    def add_whole(self, named: list[tuple[Key, Tensor, Site]]) -> None:
        found = sketching.in_order([_plain(tensor) for _, tensor, _ in named])
        for (key, _, site), sketch in zip(named, found):
            self._add(key, sketch, site)

    def add_batch(self, key: Key, value: Any, site: Site) -> None:
        """Add each tensor within what a module takes or gives."""
        seen: set[str] = set()
        for path, leaf in contents.leaves(value):
            name = ".".join([key.name, *(step for step in path if isinstance(step, str))])
            if _is_local(leaf) and len(seen := seen | {name}) <= _MOST_OUTPUTS:
                sketch = sketching.by_rows(_plain(leaf), with_bits=key.what == sketches.RETURNED)
                self._add(key._replace(name=name), sketch, site)

    def add_saved(self, step: int, save: Save, site: Site) -> None:
        """Add each field. Files whose names differ only in numbers are joined, as batches are."""
        file = re.sub(r"\d+", "#", os.path.basename(save.path))
        file = "*" if save.bookkeeping.covers_text(os.path.basename(save.path)) else file
        fields = _fields_of(save)
        depth = max(map(len, fields), default=0)
        while len({path[:depth] for path in fields}) > _MOST_FIELDS:
            depth -= 1
        for path, leaves in fields.items():
            key = Key(step, sketches.SAVED, " ".join(filter(None, [file, ".".join(path[:depth])])))
            for part in _joined(leaves):
                self._add(key, self._continuing((step, file, path), part), site)

    def _continuing(self, field: tuple[Any, ...], part: Tensor | list[str]) -> Sketch:
        """The sketch of a part of a field, at the place where the earlier parts ended."""
        start = zlib.crc32(ascii(field[-1]).encode()) + self._lengths[field]
        if isinstance(part, list):
            count = len(part)
            text = sum(zlib.crc32(ascii(each).encode()) for each in enumerate(part, start))
            sketch = Sketch(np.zeros(sketches.SIZE), {}, text, text)
        else:
            count, (sketch,) = part.numel(), sketching.in_order([part], start)
        self._lengths[field] += count
        return sketch._replace(form={"elements": count})

    def _add(self, key: Key, sketch: Sketch, site: Site) -> None:
        sketch = sketch._replace(
            draws=self._draws_so_far(), module=site.module, file=site.file, line=site.line
        )
        self.sketches[key] = self.sketches[key].plus(sketch) if key in self.sketches else sketch


def _fields_of(save: Save) -> dict[tuple[str, ...], list[Any]]:
    """The saved data by their names. A lone integer or text is a setting, as an optimizer's are."""
    fields = collections.defaultdict(list)
    for path, leaf in contents.pickled_leaves(save.saved):
        is_one_of_many = any(isinstance(step, int) for step in path)
        is_plain = isinstance(leaf, (numbers.Real, str)) and (is_one_of_many or save.is_a_result)
        is_data = contents.is_array(leaf) or isinstance(leaf, (float, np.floating)) or is_plain
        if is_data and "param_groups" not in path and not save.bookkeeping.covers(path, leaf):
            steps = (step for step in path if isinstance(step, str))
            steps = ("*" if save.bookkeeping.covers_text(each) else each for each in steps)
            fields[tuple(map(names.without_wrappers, steps))].append(leaf)
    return fields


def _joined(leaves: list[Any]) -> list[Any]:
    """The tensors among the leaves, then all the numbers as one tensor, then all the text."""
    parts: list[Any] = []
    plain: list[float] = []
    text: list[str] = []
    for leaf in leaves:
        if isinstance(leaf, Tensor):
            parts += [_plain(leaf)] * _is_local(leaf)
        elif isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc":
            native = np.int64 if leaf.dtype.kind == "u" else leaf.dtype.newbyteorder("=")
            parts.append(torch.from_numpy(np.array(leaf, native, order="C")))
        elif isinstance(leaf, (str, np.ndarray)):
            text += map(str, np.ravel(leaf))
        else:
            plain.append(float(leaf))
    parts += [torch.tensor(plain, dtype=torch.float64, device="cpu")] * bool(plain)
    return parts + [text] * bool(text)


def _is_local(leaf: Any) -> bool:
    """Whether it is a tensor whose values this process can read alone."""
    is_a_tensor = isinstance(leaf, Tensor) and not hasattr(leaf, "__tensor_flatten__")
    return is_a_tensor and is_real(leaf) and not leaf.is_nested


def _plain(tensor: Tensor) -> Tensor:
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.layout is torch.strided else tensor.to_dense()
