"""Whose code a frame runs: the user's, a library's, or that of torch and Python themselves."""

from __future__ import annotations

import enum
import os
import sys
import sysconfig
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from types import FrameType


class Owner(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()
    IMPORTER = enum.auto()
    PLUMBING = enum.auto()  # torch, this package, Python itself and generated code


_OURS = __name__.partition(".")[0]
_PLUMBING_PACKAGES = ("torch", "wrapt", _OURS)
# These pass on a request for a seed or a process. They make none for themselves.
_GO_BETWEENS = (
    _OURS,
    "wrapt",
    "random",
    "subprocess",
    "numpy.random",
    "torch.random",
    "torch.cuda.random",
    "torch.xpu.random",
)
_COMPILERS = (
    "torch._dynamo.output_graph",
    "torch._dynamo.convert_frame",
    "torch._dynamo.backends.registry",
    "torch._inductor",
    "torch.utils.cpp_extension",
    "triton",
    f"{_OURS}.simulator.build",
)
_LOADED_AT = time.time()
_owners: dict[str, Owner] = {}


def owner_of(frame: FrameType) -> Owner:
    file = frame.f_code.co_filename
    return _owners.get(file) or owner_of_file(file, module_of(frame))


def owner_of_file(file: str, module: str) -> Owner:
    if file not in _owners:
        _owners[file] = _classify(file, str(module).partition(".")[0])
    return _owners[file]


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def package_of(frame: FrameType) -> str:
    return module_of(frame).partition(".")[0]


def frames() -> Iterator[FrameType]:
    """The stack, from the inside out."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def caller() -> FrameType | None:
    """The frame that made the request which this package is now serving."""
    prefixes = tuple(f"{name}." for name in _GO_BETWEENS)
    return next((f for f in frames() if not f"{module_of(f)}.".startswith(prefixes)), None)


def calling_library() -> str:
    """The package of `caller()`, or "" for the user's own code."""
    frame = caller()
    return package_of(frame) if frame and owner_of(frame) is not Owner.USER else ""


def is_installed(frame: FrameType) -> bool:
    return _is_installed(Path(frame.f_code.co_filename))


def is_a_launcher() -> bool:
    """Whether a tool such as `accelerate launch` is at work here, with no code of the user's."""
    if threading.current_thread() is not threading.main_thread():
        return False  # a pool may be calling a library's function for the user
    return not any(
        owner_of(frame) is Owner.USER or frame.f_code.co_filename == "<string>"
        for frame in frames()
    )


def is_compiling(frame: FrameType) -> bool:
    """Whether the frame imports or compiles. That depends on caches, and is no result."""
    return owner_of(frame) is Owner.IMPORTER or module_of(frame).startswith(_COMPILERS)


def _classify(file: str, package: str) -> Owner:
    if file.startswith("<frozen importlib"):
        return Owner.IMPORTER
    if package in _PLUMBING_PACKAGES or (file.startswith("<") and file != "<stdin>"):
        return Owner.PLUMBING
    path = Path(file)
    if _is_installed(path):
        return Owner.LIBRARY
    of_python = (sysconfig.get_path("stdlib"), sysconfig.get_path("scripts"))
    if any(map(path.is_relative_to, of_python)):
        return Owner.PLUMBING
    is_main = package in ("__main__", "__mp_main__")
    return Owner.USER if is_main or not _is_generated(path, package) else Owner.PLUMBING


def _is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _is_generated(path: Path, package: str) -> bool:
    """Whether a library wrote or fetched this file: as a module of its own, or into a cache."""
    home_of_package = getattr(sys.modules.get(package), "__file__", None)
    if home_of_package and _is_installed(Path(home_of_package)):
        return True
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return path.is_relative_to(cache) or (_is_new(path) and not _is_importable(path))


def _is_new(path: Path) -> bool:
    return path.is_file() and path.stat().st_mtime > _LOADED_AT


def _is_importable(path: Path) -> bool:
    """The user's own modules are, and they may be edited while the program runs."""
    folder = path.parent
    while (folder / "__init__.py").exists() and folder != folder.parent:
        folder = folder.parent
    return any(Path(entry).absolute() == folder for entry in sys.path)
