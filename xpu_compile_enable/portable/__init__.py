"""The portable mode: the same bits on any device, and in any batch.

Only this file loads inside `import torch`, unless the mode is on.

table           how each operator is served; `rows` has the kinds of row, and `lookup` reads it
formulas/       the plain form of each operator, which defines its bits
numerics/       sums and elementary functions
fusing/         a formula as one Triton kernel, traced from its plain form
planning        spares a call that recurs the Python of its formula
stream, draws   random numbers from a key and an element's place; `compare` uses these too
autocast        one set of lists for every device
python_choices  Python code that would pick its operators by the device
kernels         what stands on the dispatcher; `installing` puts it there
"""

from __future__ import annotations

from types import ModuleType

from .._core import private_names
from .._core.patch import Disabled, Patch, Unsupported
from .._core.settings import Settings
from .._core.undo import Undo
from .._core.versions import OLDEST_PORTABLE, dotted, torch_minor


def _probe(torch: ModuleType, settings: Settings) -> None:
    if not settings.portable:
        raise Disabled("the portable mode is off")
    if torch_minor() < OLDEST_PORTABLE:
        raise Unsupported(
            f"needs torch {dotted(OLDEST_PORTABLE)} or later, not {torch.__version__}"
        )
    for name in private_names.FOR_THE_PORTABLE_MODE:
        if "distributed" not in name or torch.distributed.is_available():
            private_names.find(name)


def _apply(torch: ModuleType, settings: Settings, undo: Undo) -> None:
    from . import installing, python_choices, routes

    undo.callback(setattr, routes, "chosen", routes.chosen)
    routes.chosen = settings.route
    installing.cover_operators(undo)
    python_choices.settle(undo)


def _arm(settings: Settings, undo: Undo) -> None:
    from . import installing

    installing.cover_autograd(undo)


PATCH = Patch(
    "portable",
    "every operator gives the same bits on any device and in any batch, or raises",
    "torch",
    _probe,
    _apply,
    upstream="https://pytorch.org/docs/stable/notes/numerical_accuracy.html",
    remove_when="torch promises the same bits across devices",
    arm=_arm,
    arms_at_once=True,
    serves=lambda selected: ["cpu"],
)
