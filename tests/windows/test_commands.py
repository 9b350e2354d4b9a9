"""The commands on Windows. `nox -s wine` runs this file with Windows' Python and torch.

Starting torch is slow there, so each test shows several things. All paths have spaces in them.
"""

import json
import os
import re
import subprocess
import sys
import textwrap
import time

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")

CHANGES = """
    import os, pathlib, sys, time

    def change_files():
        open("log.txt", "a").write("new")
        pathlib.Path("draft").write_text("new")
        os.replace("draft", "best model.txt")
        pathlib.Path("old.txt").unlink()
"""
FILES = {"log.txt": "old log", "best model.txt": "old model", "old.txt": "old"}
TRAINING = """
    import torch

    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return 1000

        def __getitem__(self, index):  # here
            open(f"{os.getpid()}.pid", "w").close()
            return torch.rand(2) + (os.getpid() if index == 3 else 0)

    if __name__ == "__main__":
        change_files()
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-9)
        for batch in torch.utils.data.DataLoader(Samples(), num_workers=1):
            model(batch).sum().backward()
            optimizer.step()
            torch.save(model.state_dict(), "last.pt")
"""


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "my project").mkdir()
    for name, text in {**FILES, "last.pt": "trained"}.items():
        (folder / name).write_text(text)
    return folder


def write(folder, *parts):
    source = "".join(map(textwrap.dedent, parts))
    (folder / "my train.py").write_text(source)
    return source


def start(folder, *arguments, python=sys.executable):
    variables = {**os.environ, "LOCALAPPDATA": str(folder.with_name("local data"))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [python, "-m", "xpu_compile_enable", *arguments]
    return subprocess.Popen(command, cwd=folder, env=variables, text=True, **pipes)


def output_of(folder, *arguments, status, **options):
    process = start(folder, *arguments, **options)
    output, errors = process.communicate(timeout=280)
    assert process.returncode == status, output + errors
    return output


def assert_nothing_is_left(folder):
    assert {name: (folder / name).read_text() for name in FILES} == FILES
    assert (folder / "last.pt").read_text() == "trained"
    ids = [int(path.stem) for path in folder.glob("*.pid")]
    assert ids and not [each for each in ids if each in psutil.pids()]


@pytest.fixture
def launcher(tmp_path):
    """A virtual environment's python.exe, which starts the real Python as its child."""
    place = tmp_path / "my environment"
    command = [sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", place]
    subprocess.run(command, check=True, capture_output=True, stdin=subprocess.DEVNULL)
    return str(place / "Scripts" / "python.exe")


def test_verify_checks_the_cpu_and_says_so(folder):
    output = output_of(folder, "verify", status=0)
    assert "says nothing about an Intel GPU" in output and "PASSED on the CPU" in output
    assert re.search(r"Portable mode's digests +5 ok", output)


def test_check_follows_a_spawned_worker_and_puts_the_files_back(folder, launcher):
    source = write(folder, CHANGES, TRAINING)
    arguments = "check", "--json", "--seed=0", "my train.py"
    report = json.loads(output_of(folder, *arguments, status=1, python=launcher))
    found = report["difference"]
    assert (report["steps"], found["step"], found["source"]["kind"]) == (10, 3, "dataset")
    assert source.splitlines()[found["source"]["line"] - 1].endswith("# here")
    assert_nothing_is_left(folder)


def test_weights_are_followed_through_a_long_training(folder):
    """All that time, the supervisor reads the files to which the program writes its progress."""
    long_training = """
        import time, torch

        weight = torch.ones(2, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.1)
        for _ in range(3000):
            weight.sin().sum().backward(), optimizer.step(), time.sleep(0.02)
    """
    write(folder, long_training)
    output = output_of(folder, "check", "--weights", "--save=a b", "my train.py", status=0)
    assert "3,000 optimizer steps" in output


def test_audit_judges_a_program_and_stops_it(folder):
    """Without a GPU, only a compiled graph would be judged, and here is no compiler for one."""
    write(folder, CHANGES, TRAINING.replace("num_workers=1", "num_workers=0"))
    report = json.loads(output_of(folder, "audit", "--json", "my train.py", status=2))
    assert "nothing was judged" in report["error"] and report["steps"] == 2
    assert_nothing_is_left(folder)


def test_compare_takes_a_variable_and_a_path_with_backslashes(folder):
    write(folder, "import os; raise SystemExit(os.environ['PLACE'])")
    command = rf'PLACE=C:\data "{folder}\my train.py"'
    report = json.loads(output_of(folder, "compare", "--json", command, command, status=2))
    assert report["error"].endswith("output:\nC:\\data")


def test_run_seeds_what_a_batch_file_starts_and_hands_on_its_status(folder):
    write(folder, "import random, sys; print(random.random(), sys.argv[1]); sys.exit(3)")
    (folder / "my train.bat").write_text(f'@"{sys.executable}" "my train.py" %*\n')
    outputs = {output_of(folder, "run", "--seed=0", "my train.bat", "a b", status=3) for _ in "12"}
    assert len(outputs) == 1 and outputs.pop().endswith(" a b\n")

    refused = start(folder, "run", "my train.bat", "cats&dogs")
    assert "cmd.exe would take a part of 'cats&dogs'" in refused.communicate()[1]


def test_if_we_are_killed_the_whole_tree_ends_and_is_undone(folder, launcher):
    tree = """
        import subprocess

        if not sys.argv[1:]:
            change_files()
            subprocess.Popen([sys.executable, sys.argv[0], "child"])
        time.sleep(1)
        open(f"{os.getpid()}.pid", "w").close()
        time.sleep(200)
    """
    write(folder, CHANGES, tree)
    process = start(folder, "check", launcher, "my train.py")
    while len([*folder.glob("*.pid")]) < 2:
        assert process.poll() is None, process.communicate()
        time.sleep(0.1)
    process.kill()
    process.communicate(timeout=100)  # the guardian holds the pipes until it is done
    assert_nothing_is_left(folder)
