"""What is installed, and what is wrong with it. Nothing here needs torch to work."""

from __future__ import annotations

import importlib
import importlib.metadata
import platform
import sys

from .._core.versions import OLDEST_SUPPORTED, dotted, minor_of
from .errors import first_line

_XPU_INDEX = "--index-url https://download.pytorch.org/whl/xpu"
_REQUIRED = ("xpu-compile-enable", "torch", "torchvision")
_OPTIONAL = (
    "triton",
    "triton-xpu",
    "pytorch-triton-xpu",
    "intel-extension-for-pytorch",
    "detectron2",
)


def versions() -> dict[str, str | None]:
    found = {name: _version(name) for name in (*_REQUIRED, *_OPTIONAL)}
    listed = {name: version for name, version in found.items() if version or name in _REQUIRED}
    return {**listed, "python": platform.python_version(), "platform": platform.platform()}


def devices() -> dict[str, str]:
    """Each GPU's name, by its torch device. This starts their drivers."""
    torch = sys.modules.get("torch")
    found = {}
    for kind in ("xpu", "cuda"):
        backend = getattr(torch, kind, None)
        try:
            for index in range(backend.device_count() if backend else 0):
                found[f"{kind}:{index}"] = backend.get_device_name(index)  # type: ignore[union-attr]
        except Exception as error:
            found[kind] = f"cannot be queried: {first_line(error)}"
    return found


def problem() -> str | None:
    """Import torch and torchvision. If they do not work together, say why and what to install."""
    try:
        version = importlib.import_module("torch").__version__
    except Exception as error:
        return (
            f"torch cannot be imported ({first_line(error)}). "
            f"For an Intel GPU: pip install torch torchvision {_XPU_INDEX}"
        )
    if minor_of(version) < OLDEST_SUPPORTED:
        return f"torch {version} is too old: install {dotted(OLDEST_SUPPORTED)} or later."
    try:
        importlib.import_module("torchvision")
        importlib.import_module("torchvision.extension")._assert_has_ops()
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "torchvision"
        fault = (
            "torchvision is not installed"
            if missing
            else f"torchvision {_version('torchvision')} does not work with torch {version} "
            f"({first_line(error)})"
        )
        return f"{fault}. Install a pair from one index: {pair_command(version)}"
    return None


def pair_command(torch_version: str) -> str:
    """The command that keeps this torch, and installs the torchvision that goes with it."""
    minor = minor_of(torch_version)
    torchvision = ">=0.29.1" if minor >= (2, 14) else f"==0.{minor[1] + 15}.*"
    release, _, build = torch_version.partition("+")
    index = f" {_XPU_INDEX}" if build == "xpu" else ""
    return f'pip install --force-reinstall "torch=={release}" "torchvision{torchvision}"{index}'


def _version(distribution: str) -> str | None:
    # The module's own version names the build ("+xpu"), which the metadata may leave out.
    module = sys.modules.get(distribution)
    try:
        return str(getattr(module, "__version__", "")) or importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None
