"""The rows of `verify`: the catalog's samples, the other patches, and a whole model."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Callable, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import nms

from ...ops.catalog import FAMILIES
from ...ops.samples import SMALL_MAPS_AND_BOXES, Sample, of_shape, uniform
from ..errors import first_line
from . import workloads
from .judging import rounded

_HALF_PRECISIONS = (torch.float16, torch.bfloat16)


class Check(NamedTuple):
    name: str
    patch: str
    compute: Callable[[torch.device], list[Tensor]]
    reference: Callable[[], list[Tensor]] | None = None  # on the CPU, in float64
    runs: int = 3
    needs: str | None = None  # a module that may be absent
    is_a_model: bool = False
    sample: Sample | None = None  # of an operator, whose routes are then checked too

    def obstacle(self, device: torch.device) -> str | None:
        """Why this check cannot run here."""
        if self.sample and self.sample.without == device.type:
            return f"torch has no such operator on {device.type}"
        try:
            if self.needs:
                importlib.import_module(self.needs)
        except ImportError as error:
            return first_line(error)
        return None


def _operator_check(patch: str, sample: Sample) -> Check:
    def reference() -> list[Tensor]:
        return rounded(sample.run("cpu", torch.float64))

    return Check(sample.name, patch, sample.run, reference, sample=sample)


def _autocast_check(sample: Sample) -> Check:
    """A check of an operator under autocast.

    CUDA's rule: a first argument in half precision, sums in float32, its dtype returned.
    """

    def compute(half: torch.dtype, device: torch.device) -> list[Tensor]:
        first, *rest = sample.inputs()
        # The forward alone: a backward does not run under autocast.
        function = torch.autocast(device.type, half)(sample.function)
        return Sample(sample.name, function, lambda: (first.to(half), *rest)).run(device)

    def reference() -> list[Tensor]:
        exact = sample.run("cpu", torch.float64)
        # Only the output and the first argument's gradient are in half precision.
        by_type = ([*rounded(exact[:2], half), *rounded(exact[2:])] for half in _HALF_PRECISIONS)
        return [part for parts in by_type for part in parts]

    return Check(
        f"autocast {sample.name}",
        "autocast",
        lambda device: [part for half in _HALF_PRECISIONS for part in compute(half, device)],
        reference,
    )


def _compiled_check(sample: Sample) -> Check:
    """A check of compiled code, without Inductor, which needs a C compiler."""

    def compute(device: torch.device) -> list[Tensor]:
        torch.compiler.reset()  # a graph from the run without the plugin would be used again
        compiled = torch.compile(sample.function, backend="aot_eager")
        return sample._replace(function=compiled).run(device)

    return _operator_check("compiled_operators", sample)._replace(compute=compute, sample=None)


_RESIZE = Sample(
    "compiled resizing", partial(F.interpolate, size=20, mode="bilinear"), of_shape(2, 3, 9, 11)
)
# Deterministic as it is; only autocast concerns it.
_NMS = Sample(
    "nms", partial(nms, iou_threshold=0.4), lambda: (SMALL_MAPS_AND_BOXES()[1][:, 1:], uniform(24))
)
_OF_TORCHVISION = [f.module.SAMPLES[0] for f in FAMILIES if f.waits_for.startswith("torchvision")]

CHECKS = (
    *(_operator_check(f.name, sample) for f in FAMILIES for sample in f.module.SAMPLES),
    *map(_autocast_check, (_NMS, *_OF_TORCHVISION)),
    _compiled_check(_RESIZE),
    Check(
        "sparse embeddings",
        "sparse_embedding",
        workloads.train_sparse_embeddings,
        lambda: rounded(workloads.train_sparse_embeddings("cpu", torch.float64)),
    ),
    Check(
        "detectron2 EventStorage",
        "event_storage",
        workloads.log_outside_an_event_storage,
        needs="detectron2.utils.events",
    ),
    Check(
        "Mask R-CNN, trained twice", "roi_align", workloads.train_mask_rcnn, runs=2, is_a_model=True
    ),
)
