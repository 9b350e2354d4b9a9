"""The table is the whole list of what the commands wrap."""

import collections
import re
from pathlib import Path

import xpu_compile_enable as xce
from xpu_compile_enable.hooks.table import HOOKS

PACKAGE = Path(xce.__path__[0])
TOOLS = ("audit", "check", "cli", "hooks", "launch", "recording", "results", "startup")
SOURCES = {
    path: path.read_text("utf-8") for tool in TOOLS for path in (PACKAGE / tool).rglob("*.py")
}


def test_no_target_has_two_rows():
    targets = collections.Counter(
        (module, path)
        for hook in HOOKS.values()
        for module, paths in hook.targets.items()
        for path in paths.split()
    )
    assert targets.most_common(1)[0][1] == 1


def test_every_row_is_attached_somewhere():
    code = "".join(text for path, text in SOURCES.items() if path.name != "table.py")
    code += (PACKAGE / "compare" / "hooks.py").read_text("utf-8")
    assert [name for name in HOOKS if f'"{name}"' not in code] == []


def test_only_one_module_wraps():
    wrapping = [
        path.name for path, text in SOURCES.items() if re.search(r"import wrapt|from wrapt", text)
    ]
    assert wrapping == ["wrapping.py"]


def test_the_tools_classes_have_names_of_their_own():
    sources = [*SOURCES.values(), *(path.read_text("utf-8") for path in PACKAGE.glob("ops/*.py"))]
    sources += [path.read_text("utf-8") for path in PACKAGE.glob("records/*.py")]
    names = collections.Counter(re.findall(r"^class ([A-Z]\w*)", "\n".join(sources), re.MULTILINE))
    assert [name for name, count in names.items() if count > 1] == []
