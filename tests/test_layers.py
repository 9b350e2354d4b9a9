"""Imports between the package's folders run one way."""

import ast
import importlib.util
from pathlib import Path

import xpu_compile_enable as xce

PACKAGE = Path(xce.__path__[0])
# From top to bottom. The parts on one line may not import each other.
LAYERS = """
    __main__ startup
    cli
    testing
    check compare audit
    wording
    recording
    results
    launch
    hooks
    records
    simulator
    __init__
    _engine
    compiled portable
    ops
    fixes
    primitives
    runtime
    _core
"""
DEPTH = {part: depth for depth, line in enumerate(LAYERS.splitlines()) for part in line.split()}


def imported_names(file):
    package = ".".join(file.parent.relative_to(PACKAGE.parent).parts)
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def imports_between_parts():
    """Each as (the importing file, its part of the package, the imported part)."""
    for file in PACKAGE.rglob("*.py"):
        place = file.relative_to(PACKAGE)
        source = place.parts[0].removesuffix(".py")
        for name in imported_names(file):
            top, part, *_ = *name.split("."), ""
            target = part if part in DEPTH else "__init__"
            if top == PACKAGE.name and target != source:
                yield str(place), source, target


def test_every_part_has_a_layer():
    parts = {file.relative_to(PACKAGE).parts[0] for file in PACKAGE.rglob("*.py")}
    assert {part.removesuffix(".py") for part in parts} <= set(DEPTH)


def test_each_part_imports_only_from_the_layers_below_it():
    found = set(imports_between_parts())
    assert ("_engine", "ops") in {(source, target) for _, source, target in found}
    assert [entry for entry in found if DEPTH[entry[1]] >= DEPTH[entry[2]]] == []
