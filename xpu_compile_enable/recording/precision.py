"""torch's settings by which a product or a convolution of float32 keeps fewer digits."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import torch

from .._engine import ledger


def of_float32(device: str, operation: str) -> str:
    """Gives "tf32" or "bf16" if the device cuts the operands of a "conv" or a "matmul" short."""
    if ledger.is_portable():
        return ""
    backends: Any = torch.backends
    is_cuda, is_product = device == "cuda", operation == "matmul"
    if not is_cuda:  # oneDNN serves XPU and the CPU
        from_variable = os.environ.get("ONEDNN_DEFAULT_FPMATH_MODE", "").lower()
        if from_variable in ("tf32", "bf16"):
            return from_variable
        if device == "xpu" and getattr(backends.mkldnn, "allow_tf32", False):
            return "tf32"
    library = (backends.cuda if is_product else backends.cudnn) if is_cuda else backends.mkldnn
    if hasattr(backends, "fp32_precision"):  # from torch 2.9, where the older getters may raise
        precision = str(getattr(library, operation).fp32_precision)
        is_on_for_gpus = is_product and backends.cuda.matmul.fp32_precision == "tf32"
        return "tf32" if device == "xpu" and is_on_for_gpus else precision
    if not is_product:
        return "tf32" if is_cuda and backends.cudnn.allow_tf32 else ""
    lowest = "bf16" if device == "cpu" else "tf32"
    return {"high": "tf32", "medium": lowest}.get(torch.get_float32_matmul_precision(), "")


@contextlib.contextmanager
def in_full(device: str, operation: str) -> Iterator[None]:
    """Let such an operation keep all of float32's digits."""
    backends: Any = torch.backends
    with contextlib.ExitStack() as stack:

        def change(owner: Any, name: str, value: Any) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        if device == "xpu" and getattr(backends.mkldnn, "allow_tf32", False):
            change(backends.mkldnn, "allow_tf32", False)
        if hasattr(backends, "fp32_precision"):
            for library in (
                backends.cudnn if operation == "conv" else backends.cuda,
                backends.mkldnn,
            ):
                change(getattr(library, operation), "fp32_precision", "ieee")
            if (
                operation == "conv"
            ):  # torch refuses to say whether TF32 is on while these two differ
                change(backends.cudnn.rnn, "fp32_precision", "ieee")
        elif operation == "conv":
            change(backends.cudnn, "allow_tf32", False)
        else:
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        yield
