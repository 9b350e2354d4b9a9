"""From what the user typed to a command line."""

import json
import os
import shutil
import sys

import pytest

from xpu_compile_enable.launch import notebook
from xpu_compile_enable.launch.command import LaunchError, resolve


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "starter"),
    [
        ("train.py", b"#!/bin/sh\n", [sys.executable]),
        ("train", b"import torch\n", [sys.executable]),
        ("train", b"#!/usr/bin/env python3\n", [sys.executable]),
        ("train.sh", b"python train.py\n", ["bash"]),
        ("train", b"#!/bin/sh -e\n", ["/bin/sh", "-e"]),
        ("train.sh", b"\xef\xbb\xbf#!/usr/bin/env bash\r\n", ["/usr/bin/env", "bash"]),
        ("my train.IPYNB", b"{}", [sys.executable, "-m", notebook.__name__]),
    ],
)
def test_a_file_is_started_by_what_it_is(name, content, starter, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert resolve([name, "--lr", "1"]) == [*starter, name, "--lr", "1"]


def test_a_script_here_wins_over_a_command_of_that_name(tmp_path):
    assert resolve(["env"]) == [shutil.which("env")]
    (tmp_path / "env").write_text("import torch")
    assert resolve(["env"]) == [sys.executable, "env"]


def test_a_package_and_pythons_own_options_run_on_this_python(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").touch()
    for words in (["app"], ["-m", "app"], ["-u", "app"]):
        assert resolve(words) == [sys.executable, *words]


def test_the_environments_commands_are_found_without_activating_it(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert os.path.basename(resolve(["torchrun"])[0]) == "torchrun"


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("torchrunn", "torchrunn was not found: it is no file here, and no command on PATH"),
        ("python train.py", "Leave out the quotes"),
        (".", "a folder with no __main__.py"),
    ],
)
def test_what_cannot_start_is_explained(word, message):
    with pytest.raises(LaunchError, match=message):
        resolve([word])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("source", ["größe = 1\nx = 2", ["größe = 1\n", "x = 2"]])
def test_a_notebook_is_read_however_it_was_saved(source, encoding, tmp_path):
    cells = [
        {"cell_type": "markdown", "source": "# Title"},
        {"cell_type": "code", "source": source},
    ]
    text = json.dumps({"cells": cells}, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    (tmp_path / "a.ipynb").write_bytes(text.encode(encoding))
    assert notebook.code_cells(tmp_path / "a.ipynb") == {2: "größe = 1\nx = 2"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "damaged, or is no Jupyter notebook"),
        ("[]", "damaged"),
        ('{"cells": [{"cell_type": "code"}]}', "damaged"),
        ('{"cells": [], "metadata": {"kernelspec": {"language": "R"}}}', "in R, not in Python"),
    ],
)
def test_any_other_file_is_no_notebook(text, message, tmp_path):
    (tmp_path / "a.ipynb").write_text(text)
    with pytest.raises(ValueError, match=message):
        notebook.code_cells(tmp_path / "a.ipynb")
