"""Runs the code cells of a Jupyter notebook in this process, in order. The file stays as it is."""

from __future__ import annotations

import ast
import asyncio
import importlib.util
import inspect
import json
import linecache
import os
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

_CELL_NAME = re.compile(r"(.*\.ipynb), cell (\d+)", re.IGNORECASE | re.DOTALL)


def split_name(name: str) -> tuple[str, int | None]:
    """A code object's file name, as a path and the number of the cell, if it names one."""
    match = _CELL_NAME.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, None)


def code_cells(path: Path) -> dict[int, str]:
    """The code cells, by their place among all cells, from 1. Another file raises ValueError."""
    try:
        notebook = json.loads(path.read_bytes())
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        cells = {
            number: "".join(cell["source"])
            for number, cell in enumerate(notebook["cells"], 1)
            if cell["cell_type"] == "code"
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged, or is no Jupyter notebook ({error!r})") from None
    if language.lower() != "python":
        raise ValueError(f"{path} is a notebook in {language}, not in Python")
    return cells


def main() -> None:
    path = Path(sys.argv[1]).absolute()
    try:
        cells = code_cells(path)
    except ValueError as error:
        sys.exit(str(error))

    # As Jupyter does, run in the notebook's folder, and import from there.
    os.chdir(path.parent)
    sys.argv, sys.path[0] = sys.argv[1:], str(path.parent)
    module = sys.modules["__main__"] = ModuleType("__main__")
    shell = _ipython_shell(module) if importlib.util.find_spec("IPython") else None
    for number, source in cells.items():
        name = f"{path}, cell {number}"
        linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
        if shell:
            blank_lines = len(source) - len(source.lstrip("\n"))  # which IPython drops
            source = "\n" * blank_lines + shell.transform_cell(source)
        _run_cell(source, name, module)


def _run_cell(source: str, name: str, module: ModuleType) -> None:
    try:
        code = compile(source, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError as error:
        if (error.text or "").lstrip().startswith(("%", "!")):
            sys.exit(f"{name} has a line that only IPython can run: pip install ipython")
        raise
    result = eval(code, vars(module))
    if inspect.iscoroutine(result):
        asyncio.run(result)


def _ipython_shell(module: ModuleType) -> Any:
    """A shell that serves `%magics`, `!commands` and `display`, if IPython is installed."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class Shell(InteractiveShell):
        def enable_gui(self, gui: Any = None) -> None:
            """Do nothing: `%matplotlib inline` calls this, and there is no window to serve."""

    no_history = Config(HistoryManager={"enabled": False})
    return Shell.instance(user_module=module, config=no_history)


if __name__ == "__main__":
    main()
