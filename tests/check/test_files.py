"""A run that is cut short leaves the user's files as they were."""

import os
import signal
import subprocess
import sys
import time

import pytest
from support.user_environment import user_environment

from xpu_compile_enable.launch import safekeeping

NAMES = [
    "written",
    "appended",
    "truncated",
    "replaced",
    "removed",
    "moved",
    "linked",
    "copied_over",
]

# None of this needs torch, so a program that does only this starts at once.
CHANGES = """
    import os, pathlib, shutil, subprocess

    def change():
        open("written", "w").write("new")
        open("appended", "a").write("new")
        os.truncate("truncated", 1)
        pathlib.Path("draft").write_text("new")
        os.replace("draft", "replaced")
        os.remove("removed")
        os.rename("moved", "moved_away")
        open("moved_away", "w").write("new")
        open("link", "w").write("new")
        os.remove("link")
        shutil.copy("written", "copied_over")
        shutil.rmtree("tree")
        os.rename("rotated", "rotated_away")
        os.mkdir("rotated")
        open("rotated/inner", "w").write("new")
        subprocess.run("rm -r by_rm; cp written by_cp; mv by_mv replaced", shell=True, check=True)
        open(f"{os.getpid()}.pid", "w").close()
"""
NEW = ["moved_away", "rotated_away", "rotated_away/inner"]


def fill(folder):
    for name in [*NAMES, "tree/a/b", "rotated/inner", "by_rm/inner", "by_cp", "by_mv"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"old {name}")
    (folder / "tree/empty").mkdir()
    (folder / "link").symlink_to("linked")
    os.link(folder / "written", folder / "second_name")
    (folder / "removed").chmod(0o640)
    return state_of(folder)


def state_of(folder, without=()):
    def state(path):
        if path.is_symlink():
            return os.readlink(path)
        status = path.stat()
        return None if path.is_dir() else (path.read_bytes(), status.st_mode, status.st_mtime_ns)

    paths = {str(path.relative_to(folder)): path for path in folder.rglob("*")}
    ignored = (*without, "train.py", "saved.record")
    return {n: state(p) for n, p in paths.items() if n not in ignored and p.suffix != ".pid"}


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def vaults(check):
    return [*check.state.glob("*/*")]


TRAINING = """
    import atexit, torch

    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    atexit.register(torch.save, model.state_dict(), "in_atexit.pt")
    change()
    try:
        for step in range(20):
            optimizer.step()
    finally:
        torch.save(model.state_dict(), "in_finally.pt")
"""


@pytest.mark.parametrize("command", ["check", "audit"])
def test_a_run_that_is_stopped_is_undone(command, check):
    check.write(CHANGES, TRAINING)
    for name in ("in_atexit.pt", "in_finally.pt"):
        (check.folder / name).write_text("trained")
    before = fill(check.folder)
    check.command = command
    options, status = (["--save=saved.record"], 0) if command == "check" else ([], 2)
    report = check("--json", *options, "train.py", status=status)
    assert state_of(check.folder, without=NEW) == before
    created = [os.path.relpath(path, check.folder) for path in report["created"]]
    assert [name for name in created if not name.endswith(".pid")] == NEW
    assert str(check.folder / "in_finally.pt") in report["restored"]
    assert "rotated_away/inner" in check.stderr and not vaults(check)


def test_a_run_that_reaches_its_end_keeps_what_it_wrote(check, tmp_path_factory):
    check.write(CHANGES, "change()")
    before = fill(check.folder)
    assert check("--json", "--save=saved.record", "train.py", status=2)["restored"] == []

    plain = tmp_path_factory.mktemp("plain")
    fill(plain)
    subprocess.run([sys.executable, check.folder / "train.py"], cwd=plain, env=user_environment())
    after, expected = (
        {name: state and state[0] for name, state in state_of(folder).items()}
        for folder in (check.folder, plain)
    )
    assert after == expected and after.keys() != before.keys() and not vaults(check)


def test_a_run_that_fails_is_undone(check):
    check.write(CHANGES, "change(); 1 / 0")
    before = fill(check.folder)
    check("train.py", status=2)
    assert state_of(check.folder, without=NEW) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_if_we_are_interrupted_or_killed_the_program_ends_and_is_undone(number, check):
    check.write(CHANGES, "change(); import time; time.sleep(100)")
    before = fill(check.folder)
    process = check.start("sh", "-c", f"{sys.executable} train.py; echo")
    wait_for(lambda: any(check.folder.glob("*.pid")))
    assert vaults(check) and not any(
        b"old" in p.read_bytes() for p in check.scratch.rglob("content")
    )
    process.send_signal(number)
    process.communicate(timeout=60)  # the guardian holds stderr until it is done
    assert state_of(check.folder, without=NEW) == before
    assert not (check.survivors() or vaults(check) or any(check.scratch.iterdir()))


def test_the_checkpoints_of_a_run_without_a_limit_are_set_aside(check):
    check.write("open('last.pt', 'w').write('hour 9'); 1 / 0")
    (check.folder / "last.pt").write_text("hour 0")
    check("--weights", "train.py", status=2)
    (aside,) = check.state.rglob("last.pt")
    assert ((check.folder / "last.pt").read_text(), aside.read_text()) == ("hour 0", "hour 9")
    assert str(vaults(check)[0]) in check.stderr


def test_a_file_that_cannot_be_kept_is_not_changed(check):
    check.write("open('new', 'w'); open('model.pt', 'w')")
    (check.folder / "model.pt").write_text("trained")
    check("train.py", status=2, XDG_STATE_HOME=str(check.folder / "model.pt"))
    assert "cannot keep a copy of" in check.stderr and (check.folder / "new").exists()
    assert (check.folder / "model.pt").read_text() == "trained"


def test_a_vault_that_outlived_its_guardian_is_pointed_out(check):
    dead = subprocess.Popen(["true"])
    dead.wait()
    vault = check.state / safekeeping.home_of_vaults().name / f"xpu-check-{dead.pid}-a-b"
    vault.mkdir(parents=True)
    check("true", status=2)
    assert f"{vault} holds files as they were" in check.stderr


@pytest.mark.slow
def test_native_writers_are_undone_too(check):
    for library in ("safetensors", "cv2"):
        pytest.importorskip(library)
    check.write("""
        import cv2, numpy as np, safetensors.torch, torch, torchvision

        safetensors.torch.save_file({"a": torch.ones(2)}, "a.safetensors")
        cv2.imwrite("b.png", np.ones((2, 2), np.uint8))
        torchvision.io.write_file("c.bin", torch.ones(2, dtype=torch.uint8))
        torch.save(torch.ones(2), "d.pt")
        np.ones(2).tofile("e.bin")
        raise SystemExit("all were written")
    """)
    for name in ("a.safetensors", "b.png", "c.bin", "d.pt", "e.bin"):
        (check.folder / name).write_text("old")
    before = state_of(check.folder)
    report = check("--json", "train.py", status=2)
    assert "all were written" in report["error"] and len(report["restored"]) == len(before)
    assert state_of(check.folder) == before
