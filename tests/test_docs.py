import re
import runpy
from pathlib import Path

import xpu_compile_enable as xce

DOCS = Path(__file__).parents[1] / "docs"
PAGES = {path.name: path.read_text("utf-8") for path in DOCS.glob("*.md")}


def test_the_generated_tables_are_current():
    """Run `python docs/generate.py` if this fails."""
    generate = runpy.run_path(str(DOCS / "generate.py"))
    assert [name for name, page in PAGES.items() if generate["with_tables"](page) != page] == []
    assert set(re.findall(r"<!-- table: (\w+)", "".join(PAGES.values()))) == set(generate["TABLES"])


def test_every_patch_is_listed():
    assert [
        patch.name for patch in xce.status() if f"`{patch.name}`" not in PAGES["patches.md"]
    ] == []
