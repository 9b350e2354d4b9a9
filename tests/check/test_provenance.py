"""A record says how it was made, and `--against` lists what has changed."""

import subprocess
import zipfile

import pytest
import torch

from xpu_compile_enable.check import json_report, report, wording
from xpu_compile_enable.check.compare import compare
from xpu_compile_enable.records.record import Record

SCRIPT = """
    import sys, torch, helper

    weight = torch.ones(3, requires_grad=True)
    optimizer = torch.optim.Adam([weight])
    for batch in torch.utils.data.DataLoader(range(200), num_workers=int(sys.argv[1])):
        (weight * batch).sum().backward()
        optimizer.step()
"""


def git(folder, *arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    command = ["git", *identity, "-C", folder, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def test_a_whole_run_leaves_a_small_record_that_says_how_it_was_made(check):
    check.write(SCRIPT)
    helper = check.folder / "helper.py"
    helper.write_text("__version__ = '1'")
    git(check.folder, "init"), git(check.folder, "add", "."), git(check.folder, "commit", "-m.")

    check("--weights", "--save=first", "train.py", "0", status=0, API_TOKEN="not for records")
    saved = Record(check.folder / "first")
    assert (saved.steps, saved.stopped) == (200, False)
    assert saved.path.stat().st_size < 200 * 1000
    assert saved.origin["git commit"] == git(check.folder, "rev-parse", "HEAD")
    assert b"not for records" not in zipfile.ZipFile(saved.path).read("record.json")

    check("--against=first", "train.py", "0", status=2)
    assert "Add --weights" in check.stderr

    helper.write_text("__version__ = '2.0'")
    found = check("--weights", "--json", "--against=first", "train.py", "1", status=0)
    assert found["changed"] == {
        "command": ["train.py 0", "train.py 1"],
        "git tree": ["clean", "changed"],
        "loader workers": ["0", "1"],
        "helper": ["1", "2.0"],
    }


def test_another_device_is_a_difference_on_purpose(gpu, record_of):
    runs = (record_of(lambda where: torch.ones(2).to(where).exp(), d) for d in ("cpu", gpu))
    comparison = compare(*runs)
    headline = report.text(comparison, wording.AGAINST_SAVED).splitlines()[0]
    assert f"on purpose: one computed on cpu, and the other on {gpu}. Use `compare`" in headline
    found = json_report.of_comparison(comparison, wording.AGAINST_SAVED)
    assert found["changed"]["device"] == ["cpu", gpu] and found["difference"]["source"] is None


@pytest.mark.slow
def test_compiling_is_a_difference_on_purpose(check):
    check.write("""
        import sys, torch

        function = lambda values: values.sin().sum()
        torch.compile(function, disable=len(sys.argv) == 1)(torch.ones(3))
    """)
    check("--save=eager", "train.py", status=0)
    assert "only one of them was compiled" in check("--against=eager", "train.py", "on", status=1)
