"""Copies an installed package by symbolic links, which is quick even for torch."""

import shutil
from pathlib import Path


def copy_package(package, folder, editable=()):
    """Link the package into `folder`. The paths in `editable` become files of their own."""
    source = Path(package.__file__).parent
    for part in (source, *source.parent.glob(f"{source.name}.libs")):
        _copy(part, folder / part.name, [folder / path for path in editable], descend=True)
    return folder / source.name


def _copy(source, target, editable, descend=False):
    if target in editable:
        shutil.copy(source, target)
    elif source.name == "__pycache__":  # a real copy, or Python would write into the original
        shutil.copytree(source, target)
    elif descend or any(target in path.parents for path in editable):
        target.mkdir(parents=True)
        for child in source.iterdir():
            _copy(child, target / child.name, editable)
    else:
        target.symlink_to(source)
