"""Calls a function when a module has been imported.

wrapt does this too, but importing it would take almost half of the time that we may add to torch's.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable


class Watcher:
    """An import hook. It lets the other finders find a watched module, and wraps their loader."""

    def __init__(self, after_import: Callable[[ModuleType], None]) -> None:
        self._after_import = after_import
        self._names: set[str] = set()

    def watch(self, *names: str) -> None:
        self._names.update(names)
        if self not in sys.meta_path:
            sys.meta_path = [self, *sys.meta_path]  # another thread may be walking the old list

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self._after_import)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, after_import: Callable[[ModuleType], None]) -> None:
        self._loader, self._after_import = loader, after_import

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_loader"), name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader  # the module keeps no trace of us
        self._loader.exec_module(module)
        self._after_import(module)
