"""The one list of torch's private names that the patches use, and the way to look them up.

`torch_private.py`, and the `private.py` of `compiled/` and of `portable/`, turn these names into
functions. The operators that we serve are named in the catalog and in the portable mode's table.
The tools that watch or simulate a program (`recording/`, `audit/` and `simulator/`) patch nothing
for the user, and their private names are not listed here.
"""

from __future__ import annotations

import importlib
import inspect
import operator
import sys
from importlib.machinery import PathFinder
from typing import Any

from .patch import Unsupported

CATALOG = "the catalog's patches"
_COMPILED, _SCANS, _TUNING = "compiled_operators", "compiled_scans", "compiled_tuning"
_FLEX = "compiled_flex_attention"
_BMM = "torch._native.ops.bmm_outer_product.triton_impl"
_TUNER = "torch._inductor.runtime.triton_heuristics:CachingAutotuner"
FOR_GUARDS = (
    "torch._C:_ExcludeDispatchKeyGuard",
    "torch._C:DispatchKey",
    "torch._C:DispatchKeySet",
)
# The names that only attention cannot do without. Plans use the first too, where it exists.
FOR_ATTENTION = (
    "torch._C:_AutoDispatchBelowAutograd",
    "torch._C:_get_dispatch_mode",
    "torch._C:_TorchDispatchModeKey.PROXY",
    "torch._guards:CompileContext.try_get",
    "torch._subclasses.fake_tensor:FakeTensor",
    "torch._subclasses.functional_tensor:FunctionalTensor",
)
# The names that only the portable mode uses. It needs those for guards too.
FOR_THE_PORTABLE_MODE = (
    "torch._C:_dispatch_get_all_op_names",
    "torch._C:_dispatch_find_schema_or_throw",
    "torch._C:_jit_get_schemas_for_operator",
    "torch._C:DispatchKeySet.raw_repr",
    "torch._C._distributed_c10d:_create_work_from_future",
    "torch._ops:_OpNamespace.__getattr__",
    "torch.library:_defs",
    "torch.nn.init:_no_grad_trunc_normal_",
    "torch.utils._python_dispatch:TorchDispatchMode",
    "torch.utils._foreach_utils:_get_foreach_kernels_supported_devices",
)

# Each name is "module:attribute", with the patches that may be lost if torch drops the name.
ESSENTIAL: dict[str, tuple[str, ...]] = {
    "torch._C:_dispatch_has_kernel_for_dispatch_key": (CATALOG, "autocast", "sparse_embedding"),
    "torch._C:_ExcludeDispatchKeyGuard": (CATALOG, "autocast"),
    "torch._C:DisableTorchFunction": (CATALOG, _COMPILED),
    "torch._C:DispatchKey": (CATALOG, _COMPILED, "autocast"),
    "torch._C:DispatchKeySet": (CATALOG, "autocast"),
    "torch._C:DispatchKeySet.remove": (CATALOG,),
    "torch._C:_are_functorch_transforms_active": ("roi_align", "attention"),
    **dict.fromkeys(FOR_ATTENTION, ("attention",)),
    "torch._ops:OpOverload._schema": (CATALOG, _COMPILED),
    "torch._ops:OpOverload.redispatch": (CATALOG,),
    "torch._ops:OpOverload._op_dk": ("roi_align", _COMPILED, "portable"),
    "torch._ops:OpOverload.decompose": ("sparse_embedding", "attention"),
    "torch._ops:OpOverload.py_kernels": (_COMPILED,),
    "torch._ops:OpOverload._dispatch_cache": (_COMPILED,),
    "torch:ops.aten._ctc_loss": ("ctc_loss",),
    "torch.library:_impls": ("autocast", "sparse_embedding", "attention"),
    "torch.library:Library._op_impls": ("autocast", "sparse_embedding", "attention"),
    # With CUDA selected, the patches for torchvision's operators need this name too.
    "torch._prims_common:alert_not_deterministic": (_COMPILED, _FLEX),
    "torch.utils._content_store:hash_storage": ("hash_storage",),
    "torch._dynamo.utils:is_compile_supported": ("is_compile_supported",),
    "torch._dynamo.utils:has_triton": ("is_compile_supported",),
    "torch._dynamo.backends.common:aot_module_simplified": (_COMPILED,),
    "torch._dynamo.backends.common:aot_module_simplified.decompositions": (_COMPILED,),
    "torch._decomp.decompositions:upsample_compute_output_size": (_COMPILED,),
    "torch.fx.experimental.symbolic_shapes:statically_known_true": (_COMPILED,),
    "torch._inductor.lowering:lowerings": (_COMPILED,),
    "torch._inductor.lowering:fallbacks": (_COMPILED,),
    "torch._inductor.codecache:FxGraphHashDetails.__init__": (_COMPILED, _SCANS, _FLEX),
    "torch._inductor.ir:Scan.create": (_SCANS,),
    "torch._inductor.ir:Scan.num_splits": (_SCANS,),
    "torch._inductor.ir:Scan.num_splits.device": (_SCANS,),
    "torch._inductor.ir:Scan.num_splits.dtype": (_SCANS,),
    "torch._inductor.virtualized:V": (_SCANS,),
    "torch._inductor.graph:GraphLowering.current_node": (_SCANS,),
    "torch._inductor.subgraph_lowering:PointwiseSubgraphLowering.call_function": (_FLEX,),
    "torch._inductor.ir:InputBuffer": (_FLEX,),
    "torch._inductor:config": (_TUNING,),
    "torch._inductor.config:_config": ("compiled_threads",),
    "torch._inductor.compile_fx:compile_fx": (_TUNING,),
    "torch._inductor.compile_fx:compile_fx.config_patches": (_TUNING,),
    f"{_TUNER}.autotune_to_one_config": (_TUNING,),
    f"{_TUNER}.custom_kernel": (_TUNING,),
    f"{_TUNER}.device_props": (_TUNING,),
    f"{_TUNER}.inductor_meta": (_TUNING,),
    f"{_TUNER}.launchers": (_TUNING,),
    f"{_BMM}:_is_outer_product": ("outer_product",),
    f"{_BMM}:_bmm_outer_product_impl": ("outer_product",),
    **dict.fromkeys(FOR_THE_PORTABLE_MODE, ("portable",)),
}

# If torch drops one of these names, the plugin takes a slower way and loses no patch.
OPTIONAL = (
    "torch._C:_set_deterministic_algorithms",
    "torch._C:_dispatch_has_kernel",
    "torch._C:DispatchKeySet.highestPriorityTypeId",
    "torch.library:Library._destroy",
    "torch:_assert_async",
    "torch._prims_common:suggest_memory_format",
    # For keeping Dynamo out of our kernels.
    "torch._C:_dynamo.eval_frame.set_eval_frame",
    "torch._C:_dynamo.eval_frame.skip_code",
    "torch._C:_dynamo.eval_frame.set_code_exec_strategy",
    "torch._C:_dynamo.eval_frame._FrameExecStrategy",
    "torch._C:_dynamo.eval_frame._FrameAction",
    # For allocating without a fill.
    "torch._C:_dynamo.guards._empty_strided_cpu",
    "torch._C:_dynamo.guards._empty_strided_cuda",
    "torch._C:_dynamo.guards._empty_strided_xpu",
    # For plans.
    "torch._C:_push_on_torch_dispatch_stack",
    "torch._C:_pop_torch_dispatch_stack",
    "torch._C:_len_torch_dispatch_stack",
    "torch.utils.weak:WeakIdKeyDictionary",
    # For avoiding torch's slow deterministic decompositions.
    "torch._decomp.decompositions:_upsample_linear_vec",
    "torch._decomp.decompositions:upsample_bicubic2d_vec",
    "torch._decomp.decompositions:_replication_pad",
    "torch._decomp.decompositions:max_pool3d_with_indices",
    "torch._C:_nn.upsample_bilinear2d",
    "torch._C:_nn.upsample_trilinear3d",
    "torch._C:_nn.upsample_bicubic2d",
    "torch._C:_nn.pad",
    "torch._C:_nn.max_pool3d_with_indices",
    # For the portable mode's products on the CPU.
    "torch:_int_mm",
    "torch.cpu:_is_vnni_supported",
    # For better compiled graphs.
    "torch._decomp:decomposition_table",
    "torch._decomp.decompositions:_max_unpoolnd",
    "torch._dynamo.trace_rules:is_callable_allowed",
)


def find(name: str, instance: object = None) -> Any:
    """The object that a listed name stands for. Raises Unsupported if this torch lacks the name.

    With an `instance`, the name's last part is looked up on that object.
    """
    module, _, path = _listed(name).partition(":")
    try:
        if instance is not None:
            return getattr(instance, path.rpartition(".")[2])
        return operator.attrgetter(path)(_module(module))
    except (ImportError, AttributeError):
        raise _missing(name) from None


def optional(name: str, instance: object = None) -> Any:
    """As `find`, but a missing name gives None."""
    try:
        return find(name, instance)
    except Unsupported:
        return None


def place(name: str) -> tuple[Any, str]:
    """The owner and the attribute of a function, which are the first arguments of `Undo.wrap`."""
    find(name)
    return _owner(name)


def require_in_code(name: str) -> None:
    """Probe a function's parameter, or an attribute that a class's `__init__` sets.

    Neither exists before a call, when it is too late to step aside. So this reads the bytecode.
    """
    try:
        owner, word = _owner(_listed(name))
        code = inspect.unwrap(vars(owner).get("__init__", owner)).__code__
    except (ImportError, AttributeError):
        raise _missing(name) from None
    if word not in code.co_names + code.co_varnames and not code.co_flags & inspect.CO_VARKEYWORDS:
        raise _missing(name)


def require_module(name: str) -> None:
    """Probe one of torch's modules without importing it, which could take seconds."""
    parts, folders = name.split("."), sys.modules["torch"].__path__
    for depth in range(2, len(parts) + 1):
        spec = PathFinder.find_spec(".".join(parts[:depth]), folders)
        if spec is None:
            raise _missing(name)
        folders = spec.submodule_search_locations or []


def _listed(name: str) -> str:
    if name not in ESSENTIAL and name not in OPTIONAL:
        raise LookupError(f"add {name} to the list in {__name__}")
    return name


def _module(name: str) -> Any:
    return sys.modules.get(name) or importlib.import_module(name)


def _owner(name: str) -> tuple[Any, str]:
    module, _, path = name.partition(":")
    parents, _, attribute = path.rpartition(".")
    owner = operator.attrgetter(parents)(_module(module)) if parents else _module(module)
    return owner, attribute


def _missing(name: str) -> Unsupported:
    return Unsupported(f"this torch has no {name.replace(':', '.')}")
