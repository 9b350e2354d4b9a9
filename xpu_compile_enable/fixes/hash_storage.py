"""Once is_compile_supported accepts XPU, hash_storage takes a branch that raises for XPU."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from .._core.patch import NotNeeded, Patch, only_xpu, require_xpu
from .._core.private_names import find
from .._core.probes import mentions
from .._core.settings import Settings
from .._core.undo import Function, Undo


def probe(content_store: ModuleType, settings: Settings) -> None:
    require_xpu(settings)
    if mentions(find("torch.utils._content_store:hash_storage"), "xpu"):
        raise NotNeeded("torch's own hash_storage has a branch for XPU")


def apply(content_store: ModuleType, settings: Settings, undo: Undo) -> None:
    def keep_sha1(original: Function, storage: Any, *, stable_hash: bool = False) -> str:
        # SHA-1 is what XPU storages get without the plugin, so their hashes stay the same.
        return original(storage, stable_hash=stable_hash or storage.device.type == "xpu")

    undo.wrap(content_store, "hash_storage", keep_sha1, copies=True)


PATCH = Patch(
    name="hash_storage",
    why="hash_storage keeps working on XPU",
    module="torch.utils._content_store",
    probe=probe,
    apply=apply,
    serves=only_xpu,
    before=(2, 8),
    upstream="https://github.com/pytorch/pytorch/pull/147785",
    remove_when="torch 2.6 is no longer supported",
)
