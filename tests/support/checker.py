"""Runs a command of the plugin's as a user would."""

import json
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from support.user_environment import user_environment


class Checker:
    """Runs `check`, or another `command`, in a folder of its own, which holds train.py."""

    def __init__(self, folder, scratch):
        self.folder, self.scratch, self.state = folder, scratch / "tmp", scratch / "state"
        self.scratch.mkdir()
        self.command = "check"

    def write(self, *parts):
        (self.folder / "train.py").write_text("".join(map(textwrap.dedent, parts)))

    def line_of(self, text):
        lines = (self.folder / "train.py").read_text().splitlines()
        return next(number for number, line in enumerate(lines, 1) if text in line)

    def survivors(self):
        """Of the processes that left their id here. One that only awaits its parent is dead."""
        files = [Path(f"/proc/{path.stem}/stat") for path in self.folder.glob("*.pid")]
        assert files
        for _ in range(100):
            alive = [file for file in files if file.exists() and ") Z " not in file.read_text()]
            if not alive:
                break
            time.sleep(0.02)
        return alive

    def start(self, *arguments, **variables):
        folders = {"TMPDIR": str(self.scratch), "XDG_STATE_HOME": str(self.state)}
        return subprocess.Popen(
            [sys.executable, "-m", "xpu_compile_enable", self.command, *arguments],
            env=user_environment(**{**folders, **variables}),
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # As in a terminal. A background job would hand down that Ctrl-C is ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )

    def __call__(self, *arguments, status, **variables):
        process = self.start(*arguments, **variables)
        self.stdout, self.stderr = process.communicate()
        assert process.returncode == status, self.stdout + self.stderr
        return json.loads(self.stdout) if self.stdout.startswith("{") else self.stdout

    def difference(self, *arguments, **variables):
        return self("--json", *arguments, status=1, **variables)["difference"]


def checker_in(folder):
    # Not within the folder: a loader's worker puts a socket there, whose path has a short limit.
    with tempfile.TemporaryDirectory() as scratch:
        yield Checker(folder, Path(scratch))
