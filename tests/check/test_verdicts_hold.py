"""For programs built from pieces, `check` says what two plain runs show. EXAMPLES=50 tries more."""

import os
import subprocess
import sys
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.user_environment import user_environment

START = """
import atexit, multiprocessing, os, threading, warnings
import numpy as np, torch
from torch.masked import masked_tensor

warnings.simplefilter("ignore")
torch.manual_seed(0)
weight = torch.nn.Parameter(torch.ones(64).share_memory_())
atexit.register(lambda: print(weight.detach().numpy().tobytes().hex()))

def value(is_planted):
    return int.from_bytes(os.urandom(3), "big") / 2**24 if is_planted else 0.5

def descend(scale):
    (gradient,) = torch.autograd.grad((weight * scale).sin().sum(), weight)
    weight.data -= gradient / 8
"""
# Each changes the weight. If it is `planted`, it does so differently in each run.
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
    return subprocess.run([sys.executable, "train.py"], **options).stdout


@pytest.mark.slow
@settings(max_examples=int(os.environ.get("EXAMPLES", 4)), derandomize=True, deadline=None)
@given(
    names=st.lists(st.sampled_from([*PIECES]), min_size=2, max_size=4, unique=True),
    cause=st.none() | st.integers(0, 1),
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
