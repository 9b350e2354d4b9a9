"""`check` on real trainers: a clean run passes, and each planted cause is found at its line."""

import importlib.util
import os
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "trainers"
# A run takes a quarter of a minute, so the trainers share the causes, unless EVERY_CAUSE=1.
SHARES = {
    "lightning": ["data"],
    "transformers": ["random-state"],
    "ultralytics": ["kernel", "control-flow"],
}


@pytest.mark.slow
@pytest.mark.weekly
@pytest.mark.parametrize("library", SHARES)
def test_trainer(library, check):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")
    offline = {"HF_HUB_OFFLINE": "1", "YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(check.folder)}

    def run(*options, **more):
        script = str(SCRIPTS / f"with_{library}.py")
        return check("--seed=0", "--steps=3", "--json", *options, script, **offline, **more)

    run("--save=clean", status=0)
    report = run("--against=clean", status=0)
    assert (report["repeatable"], report["steps"]) == (True, 3)

    planted = SCRIPTS / "planted.py"
    for cause in sum(SHARES.values(), []) if os.environ.get("EVERY_CAUSE") else SHARES[library]:
        difference = run("--against=clean", status=1, PLANT=cause)["difference"]
        assert (difference["cause"], difference["step"]) == (cause, 1)
        assert difference["file"] == str(planted)
        assert planted.read_text().splitlines()[difference["line"] - 1].endswith(f"# {cause}")
