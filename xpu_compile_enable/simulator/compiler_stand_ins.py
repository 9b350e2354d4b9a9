"""Stand in for Inductor and Triton, which generate code for a real GPU only."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
import wrapt
from torch.utils._pytree import tree_leaves

from .rebind import rebind

_prims = torch.library.Library("prims", "IMPL")


def install() -> None:
    wrapt.wrap_function_wrapper(torch._TorchCompileInductorWrapper, "__call__", _compile)
    wrapt.register_post_import_hook(_deny_triton, "torch.utils._triton")
    _prims.impl("xor_sum", _xor_sum, "XPU")


def _compile(inductor: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    graph, inputs = args
    if not _uses_xpu(graph, inputs):
        return inductor(*args, **kwargs)
    return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)


def _uses_xpu(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> bool:
    values = tree_leaves([inputs, [node.meta.get("example_value") for node in graph.graph.nodes]])
    return any(isinstance(value, torch.Tensor) and value.is_xpu for value in values)


def _deny_triton(module: ModuleType) -> None:
    """Make `has_triton()` false. Stock torch assumes that any Triton can compile for an XPU."""

    @functools.cache  # Callers expect the stock function's cache_clear().
    def has_triton(*args: Any, **kwargs: Any) -> bool:
        return False

    rebind(module, "has_triton", has_triton)


def _xor_sum(
    tensor: torch.Tensor, dims: Sequence[int] | None, *, output_dtype: torch.dtype | None = None
) -> torch.Tensor:
    """`hash_storage` needs this reduction, which only Inductor implements."""
    for dim in sorted(range(tensor.dim()) if dims is None else dims, reverse=True):
        tensor = tensor.movedim(dim, 0)
        while len(tensor) != 1:
            if len(tensor) % 2 or not len(tensor):
                tensor = torch.cat([tensor, tensor.new_zeros(1, *tensor.shape[1:])])
            else:
                tensor = tensor[0::2] ^ tensor[1::2]
        tensor = tensor[0]
    return tensor.to(output_dtype or tensor.dtype, copy=True)
