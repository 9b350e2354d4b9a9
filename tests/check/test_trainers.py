"""On real trainers, each planted cause is found at its line. The recipes show clean runs."""

import importlib.util
import os
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "trainers"
# A run takes a quarter of a minute, so the trainers take one cause each, unless EVERY_CAUSE=1.
CAUSES = {"lightning": "data", "transformers": "random-state", "ultralytics": "kernel"}


@pytest.mark.slow
@pytest.mark.parametrize("library", CAUSES)
def test_trainer(library, check):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")
    offline = {"HF_HUB_OFFLINE": "1", "YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(check.folder)}

    def run(*options, **more):
        script = str(SCRIPTS / f"with_{library}.py")
        return check("--seed=0", "--steps=3", "--json", *options, script, **offline, **more)

    run("--save=clean", status=0)
    planted = SCRIPTS / "planted.py"
    every_cause = [*CAUSES.values(), "control-flow"]
    for cause in every_cause if os.environ.get("EVERY_CAUSE") else [CAUSES[library]]:
        difference = run("--against=clean", status=1, PLANT=cause)["difference"]
        assert (difference["cause"], difference["step"]) == (cause, 1)
        assert difference["file"] == str(planted)
        assert planted.read_text().splitlines()[difference["line"] - 1].endswith(f"# {cause}")
