import json
import linecache
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import pytest
from support.user_environment import user_environment

from xpu_compile_enable.check.compare import compare
from xpu_compile_enable.recording.function import record_block


@pytest.fixture
def gpu(request):
    """The real GPU that --device names, or else the simulated one."""
    name = request.config.getoption("--device")
    return "xpu" if name == "cpu" else name


@pytest.fixture(params=["cpu", "gpu"])
def device(request, gpu):
    return gpu if request.param == "gpu" else "cpu"


@pytest.fixture
def record_of(tmp_path_factory):
    """The record of one call in this process."""

    def record_of(function, *args, **options):
        return record_block(lambda: function(*args), tmp_path_factory.mktemp("record"), **options)

    return record_of


@pytest.fixture
def difference_of(record_of):
    """The first difference between function(0) and function(1), or None."""

    def difference_of(function):
        return compare(*(record_of(function, run, fill=run) for run in (0, 1))).difference

    return difference_of


@pytest.fixture
def marked_line():
    """The number of the line that ends in "# here", in the test that asks."""

    def marked_line():
        test = sys._getframe(1).f_code
        lines = linecache.getlines(test.co_filename)[test.co_firstlineno - 1 :]
        found = next(i for i, line in enumerate(lines) if line.endswith("# here\n"))
        return test.co_firstlineno + found

    return marked_line


class Checker:
    """Runs `xpu-compile-enable check` in a folder of its own, which holds train.py."""

    def __init__(self, folder, scratch):
        self.folder, self.scratch = folder, scratch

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
        return subprocess.Popen(
            [sys.executable, "-m", "xpu_compile_enable", "check", *arguments],
            env=user_environment(TMPDIR=str(self.scratch), **variables),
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


@pytest.fixture
def check(tmp_path):
    yield from checker_in(tmp_path)


@pytest.fixture(scope="module")
def shared_check(tmp_path_factory):
    """For tests that compare with one saved run."""
    yield from checker_in(tmp_path_factory.mktemp("shared"))
