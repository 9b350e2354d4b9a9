"""Replace one of torch's functions, in the modules that imported it by name as well."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


def rebind(owner: ModuleType, name: str, replacement: Callable[..., Any]) -> None:
    stock = getattr(owner, name)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("torch.") and getattr(module, "__dict__", {}).get(name) is stock:
            setattr(module, name, replacement)
