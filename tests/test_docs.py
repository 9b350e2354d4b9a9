"""The manual is current, small and whole, and tests run its commands."""

import re
import runpy
from pathlib import Path

import pytest
from support.docs import code_blocks

import xpu_compile_enable as xce

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
PAGES = {*MANUAL, *ROOT.glob("*.md"), *ROOT.glob("benchmarks/*.md"), *ROOT.glob("patches/*.md")}
TEXT = {path: path.read_text("utf-8") for path in sorted(PAGES)}


def test_the_generated_tables_are_current():
    """Run `python benchmarks/tables.py` if this fails."""
    tables = runpy.run_path(str(ROOT / "benchmarks/tables.py"))
    assert [path for path, text in TEXT.items() if tables["with_tables"](text) != text] == []
    assert set(re.findall(r"<!-- table: (\w+)", "".join(TEXT.values()))) == set(tables["TABLES"])


def test_every_patch_is_listed():
    page = TEXT[ROOT / "docs/reference/patches.md"]
    assert [patch.name for patch in xce.status() if f"`{patch.name}`" not in page] == []


def test_the_manual_is_read_in_one_sitting():
    assert sum(len(TEXT[path].split()) for path in MANUAL) < 16_000


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def test_every_link_leads_somewhere_and_every_page_is_linked():
    broken, linked = [], set()
    for page, text in TEXT.items():
        for link in re.findall(r"\]\((?!https://)([^)]+)\)", text):
            name, _, anchor = link.partition("#")
            linked.add(target := (page.parent / name).resolve() if name else page)
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append((page.name, link))
    assert broken == [] and set(MANUAL) - linked == set()


def test_each_command_of_the_manual_is_taken_up_by_a_test():
    """The README's two are run by the sessions `packaging` and `tests`."""
    tests = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    calls = re.findall(r'(?:commands|follow)\(\s*"([^"]+\.md)"(?:,\s*"([^"]+)")?', tests)
    blocks = {
        (path.relative_to(ROOT / "docs").as_posix(), heading)
        for path in MANUAL[1:]
        for heading in ["", *re.findall(r"^## (.*)", TEXT[path], re.MULTILINE)]
        if code_blocks(path, heading, "sh")
    }
    assert blocks == set(calls)


@pytest.mark.parametrize(
    ("page", "heading"),
    [
        ("guides/testing.md", "Asserting that a function repeats"),
        ("guides/testing.md", "The simulated XPU"),
        ("reference/settings.md", "From Python"),
    ],
)
def test_an_example_in_python_runs(xpu, page, heading):
    exec(code := code_blocks(page, heading), {})
    assert "xpu_compile_enable" in code
