"""Under determinism, torch.nn.functional swaps some operators for slow Python decompositions.

Their backward is an `index_put`. These changes lead back to the operators, which we serve.
"""

from __future__ import annotations

import contextlib
from types import ModuleType
from typing import Any

from .._core.patch import Unsupported
from .._core.private_names import place
from .._core.settings import Settings
from .._core.undo import Function, Undo


def skip_for_resizing(torch: ModuleType, settings: Settings, undo: Undo) -> None:
    from .._core.torch_private import native_function

    linear = {4: native_function("upsample_bilinear2d"), 5: native_function("upsample_trilinear3d")}
    _skip("_upsample_linear_vec", linear, settings, undo)
    cubic = {4: native_function("upsample_bicubic2d")}
    _skip("upsample_bicubic2d_vec", cubic, settings, undo)


def skip_for_padding(torch: ModuleType, settings: Settings, undo: Undo) -> None:
    from .._core.torch_private import native_function

    pad = native_function("pad")

    def replicate(input: Any, padding: Any) -> Any:
        return pad(input, padding, "replicate")

    def takes(input: Any, padding: Any) -> bool:
        # The decomposition also takes an input without channels, and crops of a whole side.
        return len(padding) in (2, 4, 6) and input.numel() > 0 and _keeps_a_pixel(input, padding)

    _skip("_replication_pad", dict.fromkeys(range(2, 6), replicate), settings, undo, takes)


def _keeps_a_pixel(input: Any, padding: Any) -> bool:
    if min(padding) >= 0:
        return True
    sides = zip(reversed(input.shape), padding[::2], padding[1::2])
    return all(side + min(before, 0) + min(after, 0) > 0 for side, before, after in sides)


def skip_for_max_pool3d(torch: ModuleType, settings: Settings, undo: Undo) -> None:
    from .._core.torch_private import native_function

    natives = dict.fromkeys((4, 5), native_function("max_pool3d_with_indices"))
    _skip("max_pool3d_with_indices", natives, settings, undo)


def _skip(
    decomposition: str,
    natives: dict[int, Function],  # by the input's number of dimensions
    settings: Settings,
    undo: Undo,
    takes: Function | None = None,
) -> None:
    import torch

    devices = tuple(settings.devices)

    def go_straight(original: Function, input: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        ours = input.device.type in devices and input.dim() in natives and not kwargs
        ours = ours and input.is_floating_point()  # only the decomposition takes integers
        ours = ours and torch.are_deterministic_algorithms_enabled()
        if ours and (takes is None or takes(input, *args)):
            return natives[input.dim()](input, *args)
        return original(input, *args, **kwargs)

    with contextlib.suppress(Unsupported):  # each version of torch has only some of them
        undo.wrap(*place(f"torch._decomp.decompositions:{decomposition}"), go_straight)
