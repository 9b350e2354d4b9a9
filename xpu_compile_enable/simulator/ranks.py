"""The simulated XPU is one device in one process, so ranks cannot communicate through it."""

from typing import Any

import torch
import wrapt

_NO_XCCL = (
    "The simulated XPU cannot communicate between ranks. This is a limit of the simulator: "
    "start one process, or keep the tensors on the CPU and use gloo."
)


def install() -> None:
    """native/registry.h gives the same error for a collective on `xpu` tensors."""
    if torch.distributed.is_available():
        wrapt.wrap_function_wrapper(torch.distributed, "init_process_group", _explain_xccl)


def _explain_xccl(call: Any, _instance: Any, args: Any, kwargs: Any) -> None:
    try:
        call(*args, **kwargs)
    except Exception as error:  # its type depends on the version of torch
        if "xccl" in str(error).lower():
            raise RuntimeError(_NO_XCCL) from error
        raise
