"""For programs built from pieces, `check` says what two plain runs show. EXAMPLES=50 tries more."""

import os
import subprocess
import sys
import textwrap

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.user_environment import user_environment

START = """
import atexit, io, multiprocessing, os, tempfile, threading, time, warnings
import numpy as np, torch
from torch.masked import masked_tensor

warnings.simplefilter("ignore")
torch.manual_seed(0)
weight = torch.nn.Parameter(torch.ones(64).share_memory_())
delivered = []  # what the pieces save, or hold in other models
atexit.register(lambda: print(weight.detach().numpy().tobytes().hex(), delivered))

def value(is_planted):
    return int.from_bytes(os.urandom(3), "big") / 2**24 if is_planted else 0.5

def descend(scale):
    (gradient,) = torch.autograd.grad((weight * scale).sin().sum(), weight)
    weight.data -= gradient / 8
"""
# Each changes the weight, or delivers something else: if `planted`, differently in each run.
PIECES = {
    "thread": """
        thread = threading.Thread(target=descend, args=[value(planted)])
        thread.start(), thread.join()
    """,
    "process": """
        child = multiprocessing.get_context("fork").Process(target=descend, args=[value(planted)])
        child.start(), child.join()
    """,
    "loader": """
        collate = lambda _: torch.tensor(value(planted))
        for batch in torch.utils.data.DataLoader(range(2), num_workers=1, collate_fn=collate):
            descend(batch)
    """,
    "unwritten memory": """
        for used in [torch.empty(64) for _ in range(500)]:
            used.numpy()[:] = value(True)
        shift = torch.empty(64)
        descend(shift.nan_to_num().clamp(-1, 1) if planted else shift.fill_(2))
    """,
    "subclass": """
        masked = masked_tensor(torch.ones(64), torch.ones(64, dtype=torch.bool))
        weight.data += (masked * value(planted)).get_data()
    """,
    "numpy": "weight.detach().numpy()[0] += value(planted)",
    "atexit": "atexit.register(weight.detach().numpy()[1:2].fill, value(planted))",
    "labels": """
        delivered.append(f"class {value(planted)}")
        torch.save({"labels": delivered}, io.BytesIO())
    """,
    "numpy's file": """
        delivered.append(value(planted))
        np.savez(io.BytesIO(), scores=np.array(delivered[-1:]))
    """,
    "attribute": """
        model = torch.nn.ReLU()
        delivered.append(model.__dict__.setdefault("threshold", value(planted)))
        torch.save(model, io.BytesIO())
    """,
    "averaged copy": """
        average = torch.nn.BatchNorm1d(1)
        average.running_mean.numpy()[0] = value(planted)
        delivered.append(average.running_mean.numpy()[0])
    """,
    "cached split": """
        if not os.path.exists("split.txt"):
            open("split.txt", "w").write(str(value(planted)))
        descend(float(open("split.txt").read()))
    """,
    "bookkeeping": """
        began, folder = time.time(), tempfile.mkdtemp(dir=".")
        log = {"date": time.ctime(), "elapsed": time.time() - began, "in": folder}
        torch.save(log, f"{folder}/log.pt")
        descend(value(planted))
    """,
    "many optimizers": """
        parts = [torch.ones(1, requires_grad=True) for _ in range(12)]
        optimizers = [torch.optim.SGD([part], lr=1) for part in parts]
        for step in range(2):
            (sum(parts) * value(planted and step)).backward()
            for optimizer in optimizers:
                optimizer.step()
        descend(parts[0].detach())
    """,
}


def plain_run(folder):
    options = {"cwd": folder, "env": user_environment(), "capture_output": True, "check": True}
    output = subprocess.run([sys.executable, "train.py"], **options).stdout
    (folder / "split.txt").unlink(missing_ok=True)
    return output


@pytest.mark.slow
@settings(max_examples=int(os.environ.get("EXAMPLES", 2)), derandomize=True, deadline=None)
@example(names=[*PIECES], cause=None)
@given(
    names=st.lists(st.sampled_from([*PIECES]), min_size=2, max_size=4, unique=True),
    cause=st.integers(0, 1) | st.none(),
)
def test_the_verdict_is_that_of_two_plain_runs(names, cause, shared_check):
    pieces = (
        f"\nplanted = {place == cause}\n{textwrap.dedent(PIECES[name])}"
        for place, name in enumerate(names)
    )
    shared_check.write(START, *pieces)
    differs = plain_run(shared_check.folder) != plain_run(shared_check.folder)
    assert differs == (cause is not None)
    shared_check("train.py", status=int(differs))
    (shared_check.folder / "split.txt").unlink(missing_ok=True)
