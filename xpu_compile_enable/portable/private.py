"""What the portable mode does with torch's private names, which `_core.private_names` lists."""

from __future__ import annotations

import collections
import functools
from typing import Any

import torch
from torch import Tensor

from .._core import torch_private
from .._core.private_names import find, place
from .._core.undo import Function, Undo

_LAYOUTS = ("Sparse", "Nested", "Quantized", "Mkldnn")  # as the names of dispatch keys begin
_KEYSET_FACTS: dict[int, tuple[Any, bool, str]] = {}


def operator_names() -> set[str]:
    """Each overload on the dispatcher, as "namespace::name.overload"."""
    return set(find("torch._C:_dispatch_get_all_op_names")())


def exists(name: str) -> bool:
    return any(schema.overload_name == name.partition(".")[2] for schema in schemas(name))


def schemas(name: str) -> list[Any]:
    return find("torch._C:_jit_get_schemas_for_operator")(name.partition(".")[0])


def schema(name: str) -> Any:
    return _handle(name).schema()


@functools.cache
def redispatcher(name: str) -> Function:
    """A function that calls the overload with the key set that is its first argument."""
    return _handle(name).redispatch_boxed


def composite_kernel(name: str) -> Function:
    """torch's own, in C++. Once Dynamo is loaded, `decompose` would take other steps in Python."""
    operator = torch_private.find_operator(name)
    return torch_private.kernel_on_key(operator, "CompositeImplicitAutograd")


def _handle(name: str) -> Any:
    operator, _, overload = name.partition(".")
    return find("torch._C:_dispatch_find_schema_or_throw")(operator, overload)


def is_defined_in_python(name: str) -> bool:
    return any(each.partition(".")[0] == name for each in find("torch.library:_defs"))


def keyset_reader(own_key: str) -> Function:
    """A function of a call's key set, for a kernel on this key.

    It gives the keys below, whether the tensors have values, and their layout if it is not strided.
    """
    key, without = torch_private.dispatch_key(own_key), torch_private.key_remover()
    number = find("torch._C:DispatchKeySet.raw_repr")

    def facts_of(keyset: Any) -> tuple[Any, bool, str]:
        if (known := _KEYSET_FACTS.get(number(keyset))) is None:
            below = without(keyset, key)
            layout = next((word.lower() for word in _LAYOUTS if word in str(below)), "")
            known = _KEYSET_FACTS[number(keyset)] = below, "Meta" not in str(below), layout
        return known

    return facts_of


def register(undo: Undo, key: str, kernels: dict[str, Function], with_keyset: bool = False) -> None:
    """Put kernels on a dispatch key until `undo` closes, in front of any that are there."""
    by_namespace = collections.defaultdict(list)
    for name in kernels:
        by_namespace[name.partition("::")[0]].append(name)
    for namespace, names in by_namespace.items():
        library = torch_private.library_until(undo, namespace)
        with torch_private.without_the_warning_of_an_override():
            for name in names:
                overload = name.partition("::")[2]
                library.impl(
                    overload, kernels[name], key, with_keyset=with_keyset, allow_override=True
                )


def dispatch_mode() -> Any:
    return find("torch.utils._python_dispatch:TorchDispatchMode")


def operator_finder() -> tuple[Any, str]:
    """The place of the method through which Python code first reaches an operator."""
    return place("torch._ops:_OpNamespace.__getattr__")


def foreach_devices() -> tuple[Any, str]:
    return place("torch.utils._foreach_utils:_get_foreach_kernels_supported_devices")


def truncated_normal() -> tuple[Any, str]:
    return place("torch.nn.init:_no_grad_trunc_normal_")


def process_group(boxed: Any) -> Any:
    return torch.distributed.ProcessGroup.unbox(boxed)


def kind_of_reduction(boxed: Any) -> Any:
    return torch.distributed.ReduceOp.RedOpType(boxed.op())


def finished_work(tensors: list[Tensor]) -> Any:
    """What a collective operator returns, for one that has nothing left to wait for."""
    on_gpus = [tensor.device for tensor in tensors[:1] if not tensor.is_cpu]
    future: Any = torch.futures.Future(devices=on_gpus)  # type: ignore[arg-type]
    future.set_result(tensors)
    return find("torch._C._distributed_c10d:_create_work_from_future")(future).boxed()
