"""Compile the simulator's C++ half against the installed torch, once for each user."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

import torch

from .._core.versions import torch_minor

_SOURCES = Path(__file__).parent / "native"
_COMPILERS = ("c++", "g++", "clang++")


def build_library() -> Path:
    """Return the path of the compiled library, building it if the cache lacks it."""
    import fcntl  # Windows lacks it, and must get as far as install()'s error about Linux.

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "xpu_compile_enable"
    library = cache / f"simulated_xpu-{torch.__version__}-{_fingerprint()}.so"
    if library.exists():
        return library
    compiler = _find_compiler()
    try:
        cache.mkdir(parents=True, exist_ok=True)
        lock = library.with_suffix(".lock").open("w")
    except OSError as error:
        raise RuntimeError(
            f"Cannot cache the simulated XPU in {cache} ({error.strerror}). "
            "Set XDG_CACHE_HOME to a folder that you can write to."
        ) from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():  # Another process may have built it while this one waited.
            unfinished = library.with_suffix(".tmp")
            _compile(compiler, unfinished)
            unfinished.replace(library)
    return library


def _flags() -> list[str]:
    return [
        "-std=c++20" if torch_minor() >= (2, 14) else "-std=c++17",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        "-O0",  # Builds fastest, and the arithmetic is in torch's kernels anyway.
        "-shared",
        "-fPIC",
        "-w",
    ]


def _fingerprint() -> str:
    build = (torch.version.git_version, torch.version.cuda, platform.machine(), _flags())
    digest = hashlib.sha256(repr(build).encode())
    for source in sorted(_SOURCES.iterdir()):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _find_compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    candidates = [chosen] if chosen else [[name] for name in _COMPILERS]
    for command in candidates:
        if shutil.which(command[0]):
            return command
    tried = f"CXX={chosen[0]}" if chosen else ", ".join(_COMPILERS)
    raise RuntimeError(
        f"The simulated XPU needs a C++ compiler, and none was found (tried {tried}). "
        "Install one, for example with `apt install g++`, or set CXX to its path."
    )


def _compile(compiler: list[str], output: Path) -> None:
    torch_root = Path(torch.__file__).parent
    command = [
        *compiler,
        *_flags(),
        f"-I{torch_root / 'include'}",
        str(_SOURCES / "library.cpp"),
        f"-L{torch_root / 'lib'}",
        "-lc10",
        "-ltorch_cpu",
        "-o",
        str(output),
    ]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        raise RuntimeError(
            f"Could not build the simulated XPU for torch {torch.__version__}.\n"
            f"$ {shlex.join(command)}\n{result.stdout}{result.stderr}"
        )
