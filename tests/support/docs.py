"""The code blocks of the docs, so that tests run them as they stand."""

import re
import shlex
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def code_blocks(page, heading, language="python"):
    """The blocks under a heading, or with "" those before the first."""
    text = (DOCS / page).read_text("utf-8")
    section = (text.split(f"\n## {heading}\n")[1] if heading else text).split("\n## ")[0]
    return "".join(re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL))


def commands(page, heading=""):
    """The arguments of each `xpu-compile-enable` there. `test_docs` looks for a call per block."""
    lines = code_blocks(page, heading, "sh").splitlines()
    return [shlex.split(line.removeprefix("xpu-compile-enable ")) for line in lines]
