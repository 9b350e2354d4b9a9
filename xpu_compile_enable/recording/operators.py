"""What an operator does with its tensors, from its schema and a few known facts."""

from __future__ import annotations

import enum
import functools
from typing import Any, NamedTuple

import torch

from . import _torch_private


class Role(enum.Enum):
    COMPUTES = enum.auto()
    # These compute nothing, and a loader's workers cause them in an order that varies.
    IGNORED = enum.auto()
    ALLOCATES = enum.auto()
    # A view whose numbers choose among the data, as a random crop's do.
    SELECTS = enum.auto()
    # Brings in a tensor that was made from a list or an array.
    IMPORTS = enum.auto()
    # A collective: its results arrive later.
    COMMUNICATES = enum.auto()


_ROLES = {
    Role.ALLOCATES: "empty empty_like empty_strided empty_permuted new_empty new_empty_strided "
    "resize_ resize_as_",
    Role.SELECTS: "select slice narrow",
    Role.IMPORTS: "lift_fresh",
    Role.IGNORED: "set_ _unsafe_view record_stream is_pinned _pin_memory "
    "_has_compatible_shallow_copy_type _empty_affine_quantized",
}
_ROLE_BY_NAME = {f"aten::{name}": role for role, names in _ROLES.items() for name in names.split()}
_ROLE_BY_NAMESPACE = {
    "profiler": Role.IGNORED,
    "prim": Role.IGNORED,
    "c10d": Role.COMMUNICATES,
    "_c10d_functional": Role.COMMUNICATES,
}

# These write their first argument without reading it.
_OVERWRITE = (
    "copy_ fill_ zero_ normal_ uniform_ bernoulli_ random_ exponential_ geometric_ cauchy_ "
    "log_normal_ _foreach_copy_ _foreach_zero_"
)
# These pick a few values out of their first argument, which may be a whole data set.
_GATHER = "index _unsafe_index index_select gather take embedding"
# These write, by index, a part of their first argument, which may be a whole bank of features.
_SCATTER = (
    "index_put_ _index_put_impl_ index_copy_ index_fill_ index_add_ index_reduce_ scatter_ "
    "scatter_add_ scatter_reduce_"
)
# These pass values on as they are, or cast.
_MOVE = (
    f"{_GATHER} clone _to_copy copy_ _foreach_copy_ cat stack repeat flip roll where "
    "constant_pad_nd masked_select masked_fill masked_fill_ masked_scatter masked_scatter_ "
    "index_put index_put_ _index_put_impl_ index_copy index_copy_ index_fill index_fill_ "
    "scatter scatter_ put_ slice_scatter select_scatter tril tril_ triu triu_"
)

# The results after this many are scratch for the backward pass, and may be left partly unwritten.
_DEFINED_RESULTS = {
    0: "_cudnn_init_dropout_state",
    1: "_scaled_dot_product_flash_attention _scaled_dot_product_efficient_attention "
    "_scaled_dot_product_cudnn_attention _scaled_dot_product_fused_attention_overrideable "
    "_flash_attention_forward _efficient_attention_forward _cudnn_attention_forward "
    "native_batch_norm cudnn_batch_norm miopen_batch_norm _batch_norm_with_update "
    "_batch_norm_no_update _native_batch_norm_legit _native_batch_norm_legit_no_training "
    "_ctc_loss _embedding_bag _embedding_bag_forward_only embedding_bag log_sigmoid_forward "
    "nll_loss_forward nll_loss2d_forward",
    3: "_cudnn_rnn miopen_rnn mkldnn_rnn_layer",
}
_DEFINED_BY_NAME = {
    f"aten::{name}": count for count, names in _DEFINED_RESULTS.items() for name in names.split()
}

# While a dispatch mode is on, autograd gives these a formula that rounds otherwise.
_ANOTHER_FORMULA = (
    "aten::prod",
    "aten::prod.dim_int",
    "aten::cumprod",
    "aten::masked_fill.Tensor",
)


class Traits(NamedTuple):
    name: str
    role: Role = Role.COMPUTES
    is_random: bool = False
    written: tuple[tuple[int, str], ...] = ()  # the arguments that it changes: position and name
    defined_results: int | None = None  # None for all
    has_another_formula: bool = False
    overwritten: tuple[tuple[int, str], ...] = ()  # those of `written` that it does not read
    gathers: bool = False
    scatters: bool = False
    only_moves: bool = False
    is_pointwise: bool = False  # each value of each input reaches the result
    output_mask: int | None = None  # the position of the argument that says which results count


@functools.cache
def describe(function: Any) -> Traits:
    schema = _torch_private.schema_of(function)
    if schema is None:
        return Traits(function.name())
    written = tuple(
        (position, argument.name)
        for position, argument in enumerate(schema.arguments)
        if argument.alias_info and argument.alias_info.is_write
    )
    is_view = not written and any(result.alias_info for result in schema.returns)
    only_reshapes = is_view or torch.Tag.inplace_view in function.tags
    role = _ROLE_BY_NAME.get(schema.name) or _ROLE_BY_NAMESPACE.get(function.namespace)
    name = schema.name.removeprefix("aten::")
    names = [argument.name for argument in schema.arguments]
    overwrites = name in _OVERWRITE.split()
    return Traits(
        name=function.name(),
        role=role or (Role.IGNORED if only_reshapes else Role.COMPUTES),
        is_random=torch.Tag.nondeterministic_seeded in function.tags,
        written=written,
        defined_results=_DEFINED_BY_NAME.get(schema.name),
        has_another_formula=function.name() in _ANOTHER_FORMULA,
        overwritten=tuple(
            (position, argument)
            for position, argument in written
            if overwrites or schema.arguments[position].kwarg_only
        ),
        gathers=name in _GATHER.split(),
        scatters=name in _SCATTER.split(),
        only_moves=name in _MOVE.split(),
        is_pointwise=torch.Tag.pointwise in function.tags and name not in _MOVE.split(),
        output_mask=names.index("output_mask") if "output_mask" in names else None,
    )
