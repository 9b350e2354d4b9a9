"""Before torch 2.6, XPU lacks the sparse kernels that an embedding's sparse gradient needs.

Embedding and EmbeddingBag both build that gradient in one operator, which nothing else calls. We
replace only that operator's kernel, so the modules and all dense embeddings are unchanged.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

from .._core.log import warn_once
from .._core.patch import NotNeeded, Patch, only_xpu, require_xpu
from .._core.settings import Settings
from .._core.undo import Function, Undo

_BACKWARD = "aten::embedding_sparse_backward"
_KEYS = ("AutogradXPU", "XPU")  # the autograd key keeps the gradient differentiable
_HAS_KERNELS = "XPU has sparse kernels, so gradients stay sparse"


def _has_sparse_kernels() -> bool:
    from .._core.torch_private import has_kernel

    return has_kernel("aten::_indices", "SparseXPU")


def probe(torch: ModuleType, settings: Settings) -> None:
    from .._core.torch_private import find_operator, has_kernel

    require_xpu(settings)
    find_operator(_BACKWARD)
    if _has_sparse_kernels():
        raise NotNeeded(_HAS_KERNELS)
    if any(has_kernel(_BACKWARD, key) for key in _KEYS):
        raise NotNeeded(f"{_BACKWARD} already has a kernel for XPU")


def apply(torch: ModuleType, settings: Settings, undo: Undo) -> None:
    from .._core.torch_private import composite_kernel, find_operator, register_kernel

    stock = composite_kernel(_BACKWARD)
    dense_backward = find_operator("aten::embedding_dense_backward")

    def backward(grad: Any, indices: Any, rows: int, *options: Any) -> Any:
        # Asked again, as intel-extension-for-pytorch may have brought the kernels since.
        if _has_sparse_kernels():
            return stock(grad, indices, rows, *options)
        warn_once(
            "this torch has no sparse kernels for XPU, so embeddings with sparse=True get dense "
            "gradients, each as large in memory as its table. torch 2.6 and later keep them sparse."
        )
        return dense_backward(grad, indices, rows, *options)

    def explain_dense_gradients(step: Function, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return step(optimizer, *args, **kwargs)
        except RuntimeError as error:
            on_xpu = any(p.is_xpu for group in optimizer.param_groups for p in group["params"])
            if "dense gradients" not in str(error) or not on_xpu or _has_sparse_kernels():
                raise
            raise RuntimeError(
                f"SparseAdam needs sparse gradients, which torch {torch.__version__} cannot make "
                "on XPU, so xpu-compile-enable made them dense. Use Adam, Adagrad or SGD, keep the "
                "embeddings on the CPU, or upgrade to torch 2.6 or later."
            ) from error

    for key in _KEYS:
        register_kernel(undo, _BACKWARD, key, backward, overridable=True)
    undo.wrap(torch.optim.SparseAdam, "step", explain_dense_gradients)
    undo.notes.append(lambda: _HAS_KERNELS if _has_sparse_kernels() else "")


PATCH = Patch(
    name="sparse_embedding",
    why="embeddings with sparse=True train on XPU, with dense gradients if need be",
    module="torch",
    probe=probe,
    apply=apply,
    serves=only_xpu,
    before=(2, 7),
    upstream="https://github.com/intel/torch-xpu-ops/issues/484",
    remove_when="torch 2.5 is no longer supported",
)
