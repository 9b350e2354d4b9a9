"""The patches, one to a file. Private: only their names are a promise.

These files load inside `import torch`, and before it. So none imports torch at its top level.
"""

from . import (
    adaptive_pool,
    autocast,
    deform_conv2d,
    event_storage,
    grid_sample,
    hash_storage,
    interpolate,
    is_compile_supported,
    nll_loss,
    ps_roi_align,
    ps_roi_pool,
    roi_align,
    roi_align_gate,
    roi_pool,
    sparse_embedding,
)

PATCHES = (
    hash_storage.PATCH,
    is_compile_supported.PATCH,
    roi_align_gate.PATCH,
    roi_align.PATCH,
    grid_sample.PATCH,
    nll_loss.PATCH,
    adaptive_pool.PATCH,
    interpolate.PATCH,
    deform_conv2d.PATCH,
    ps_roi_align.PATCH,
    roi_pool.PATCH,
    ps_roi_pool.PATCH,
    autocast.PATCH,
    sparse_embedding.PATCH,
    event_storage.PATCH,
)
