"""Python code of torch and torchvision that picks its operators by the device or the version."""

from __future__ import annotations

import contextlib
import inspect
import os
from types import ModuleType
from typing import Any, Callable

import torch
import torch.backends.opt_einsum
import wrapt

from .._core.patch import Unsupported
from .._core.settings import DEVICES, PORTABLE_PARENT, Settings
from .._core.undo import Function, Undo
from ..fixes import decompositions, python_roi_align
from . import draws, private
from .refusing import refuse
from .suspension import here

_EVERYWHERE = Settings(frozenset(DEVICES), frozenset(), "torch")


def settle(undo: Undo) -> None:
    """Make each choice the same everywhere."""
    _pass_on_to_children(undo)
    # Under determinism, torch.nn.functional has other formulas for a GPU.
    decompositions.skip_for_resizing(torch, _EVERYWHERE, undo)
    decompositions.skip_for_padding(torch, _EVERYWHERE, undo)
    decompositions.skip_for_max_pool3d(torch, _EVERYWHERE, undo)
    # Some optimizers round otherwise in their foreach form, which is the default on a GPU only.
    undo.wrap(*private.foreach_devices(), lambda devices: [*devices(), "cpu"], copies=True)
    undo.wrap(*private.truncated_normal(), draws.truncated_normal)
    undo.wrap(torch.autocast, "__init__", _with_one_default_dtype)
    for name in ("backward", "grad"):
        undo.wrap(torch.autograd, name, _on_this_thread)
    undo.wrap(torch, "set_flush_denormal", _unless_flushing)
    undo.callback(
        torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
    )
    torch.backends.mha.set_fastpath_enabled(False)
    undo.enter_context(torch.backends.opt_einsum.flags(enabled=False))  # it may not be installed
    _once_imported("torch._dynamo", _run_compiled_code_eagerly, undo)
    _once_imported("torchvision.ops", _settle_torchvision, undo)
    _once_imported("triton", _refuse_other_kernels, undo)


def _pass_on_to_children(undo: Undo) -> None:
    """A forked worker inherits the mode. A spawned one has to learn of it."""
    if PORTABLE_PARENT not in os.environ:
        os.environ[PORTABLE_PARENT] = str(os.getpid())
        undo.callback(os.environ.pop, PORTABLE_PARENT, None)


def _once_imported(name: str, change: Callable[[ModuleType, Undo], None], undo: Undo) -> None:
    pending = [change]
    undo.callback(pending.clear)
    wrapt.register_post_import_hook(lambda module: [each(module, undo) for each in pending], name)


def _with_one_default_dtype(initialise: Function, /, *args: Any, **kwargs: Any) -> None:
    """On a GPU, autocast's default is float16. On the CPU it would be bfloat16."""
    call = inspect.signature(initialise).bind(*args, **kwargs)
    is_open = call.arguments.get("dtype") is None and not torch.is_autocast_enabled("cpu")
    if call.arguments["device_type"] == "cpu" and is_open:
        call.arguments["dtype"] = torch.float16
    initialise(*call.args, **call.kwargs)


def _on_this_thread(differentiate: Function, /, *args: Any, **kwargs: Any) -> Any:
    """With a thread for each device, autograd adds a tensor's gradients in the order they come."""
    with torch.autograd.set_multithreading_enabled(False):
        return differentiate(*args, **kwargs)


def _unless_flushing(set_flush: Function, mode: bool) -> bool:
    if mode:
        refuse("torch.set_flush_denormal(True)")
    return set_flush(mode)


def _run_compiled_code_eagerly(_: ModuleType, undo: Undo) -> None:
    undo.enter_context(torch.compiler.set_stance("force_eager"))
    undo.wrap(torch.compiler, "set_stance", lambda set_stance, *_, **__: set_stance("force_eager"))


def _settle_torchvision(ops: ModuleType, undo: Undo) -> None:
    with contextlib.suppress(Unsupported):  # then it has no Python version to choose
        python_roi_align.skip(inspect.getmodule(ops.RoIAlign), _EVERYWHERE, undo)  # type: ignore[arg-type]
    # From a count of boxes that depends on the device, batched_nms shifts the classes apart.
    by_class = getattr(ops.boxes, "_batched_nms_vanilla", None)
    if by_class and hasattr(ops.boxes, "_batched_nms_coordinate_trick"):
        undo.wrap(ops.boxes, "_batched_nms_coordinate_trick", lambda _, *args: by_class(*args))


def _refuse_other_kernels(triton: ModuleType, undo: Undo) -> None:
    def run(launch: Function, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not here.suspensions:
            refuse(f"the Triton kernel {kernel.__name__}")
        return launch(kernel, *args, **kwargs)

    undo.wrap(triton.JITFunction, "run", run)
