"""The commands with which the manual starts, as they stand there."""

import pytest
from support.docs import commands

UNSEEDED = """
    import numpy as np, torch

    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(3):
        batch = torch.from_numpy(np.random.default_rng().random(2, np.float32))
        model(batch).backward(), optimizer.step()
    print(model.weight.tolist(), file=open("weights.txt", "a"))
"""


def run(check, words, status=0):
    check.command, *arguments = words
    return check(*arguments, status=status)


def test_a_script_repeats_under_check_and_has_the_same_weights_under_run(check):
    check.write(UNSEEDED)
    _, checking, running = commands("getting-started.md")  # test_verify runs the first
    assert run(check, checking).startswith("REPEATABLE")
    run(check, running)
    weights = (check.folder / "weights.txt").read_text().splitlines()
    assert len(weights) == 3 and len(set(weights)) == 1


@pytest.mark.slow
def test_a_seed_mends_what_check_finds_and_a_record_proves_it_later(check):
    check.write("import torch; torch.manual_seed(0)\n", UNSEEDED)
    (unseeded,) = commands("guides/check.md")
    assert "numpy made a random generator" in run(check, unseeded, status=1)
    saving, comparing = commands("guides/check.md", "Comparing across commits")
    run(check, saving)
    assert run(check, comparing).startswith("REPEATABLE")


def test_run_hands_on_the_arguments(check):
    check.write("import random, sys; print(random.random(), *sys.argv[1:])")
    (seeded,) = commands("guides/seeds.md")
    assert run(check, seeded) == run(check, seeded) and check.stdout.endswith(" --epochs 3\n")


def test_status_shows_each_patch(check):
    (status,) = commands("guides/troubleshooting.md")
    assert "roi_align" in run(check, status)
