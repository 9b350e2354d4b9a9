"""A process that outlives the supervisor, and cleans up even if that is killed.

It waits until its standard input closes. Then it ends the processes of any run that is still
going, puts that run's files back, and removes the scratch folder.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import safekeeping
from .mailbox import Mailbox


@contextlib.contextmanager
def guarded_folder() -> Iterator[Path]:
    """A scratch folder, with a guardian. Each run gets a folder within it."""
    scratch = tempfile.mkdtemp(prefix=f"xpu-check-{os.getpid()}-")
    with subprocess.Popen(
        [sys.executable, "-m", __name__, scratch],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        cwd=Path(__file__).parents[2],  # the user's folder may hide a module of Python's
        start_new_session=True,  # out of the reach of a signal to our whole group
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    ):
        yield Path(scratch)


def main() -> None:
    from . import processes

    scratch = Path(sys.argv[1])
    sys.stdin.buffer.read()
    problems = []
    for folder in scratch.iterdir():
        box = Mailbox(folder)
        if not box.is_settled():
            processes.kill_with_descendants(box.members())
            keeper = safekeeping.Keeper(folder, safekeeping.vault_for(folder))
            problems += keeper.restore(set_aside=box.is_unlimited()).problems
    shutil.rmtree(scratch, ignore_errors=True)
    for problem in problems:
        print(f"xpu-compile-enable: {problem}", file=sys.stderr)


if __name__ == "__main__":
    main()
