"""Sets a process up for `audit`. This loads no torch."""

from __future__ import annotations

from pathlib import Path

from ..launch.mailbox import Request
from ..recording.observer import Observer
from ..recording.watch import ObserverFactory

# A graph that comes from one of Inductor's caches has lost the nodes that a reference needs.
WITHOUT_GRAPH_CACHES = {
    "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
    "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE": "0",
}


def start_audit(request: Request) -> ObserverFactory:
    def make_auditor(path: Path) -> Observer:
        from .auditor import Auditor

        return Auditor(reproduce_in=path if request.options["reproduce"] else None)

    return make_auditor
