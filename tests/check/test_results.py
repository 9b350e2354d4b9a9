"""What a run delivers is compared, and its bookkeeping is not."""

import argparse
import datetime
import functools
import http.server
import io
import threading
import time
import uuid

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from xpu_compile_enable.check import notes, report, wording
from xpu_compile_enable.check.compare import compare

LABELS = ["cat", "dog"]


def model_with(**attributes):
    model = nn.Sequential(nn.ReLU())
    vars(model[0]).update(attributes)
    return model


@pytest.mark.parametrize(
    "saved",
    [
        lambda run: {"predictions": [LABELS[run]]},
        lambda run: {"image.png": LABELS[run]},
        lambda run: {"classes": dict(zip(LABELS, [run, 1 - run]))},
        lambda run: {LABELS[run]: 1},
        lambda run: {"split": [f"cats/IMG_2020-01-0{run + 1}.jpg"]},
        lambda run: {"log_probability": 0.5 + run},
        lambda run: {"time_embedding.bias": torch.from_numpy(np.ones(2)).numpy()[None] + run},
        lambda run: model_with(threshold=0.5 + run),
        lambda run: model_with(classes=LABELS[:: 1 - 2 * run]),
        lambda run: model_with(centres=np.full(2, run)),
    ],
)
def test_saved_data_is_a_result(saved, difference_of, marked_line):
    def save(run):
        torch.save(saved(run), io.BytesIO())  # here

    assert difference_of(save).line == (__file__, marked_line())
    assert difference_of(lambda run: save(0)) is None


@pytest.mark.parametrize(
    "save",
    [
        lambda file, run: np.save(file, np.array(LABELS[run:])),
        lambda file, run: np.savez(file, labels=[run], kept=np.ones(2)),
        lambda file, run: np.savez_compressed(file, np.full(2, run)),
        lambda file, run: np.savetxt(fname=file, X=np.full(2, run)),
    ],
)
def test_what_numpy_saves_is_a_result(save, difference_of):
    def run(number):
        torch.ones(1)
        save(io.BytesIO(), number)

    assert difference_of(run).event.operator == "numpy.save"
    assert difference_of(lambda _: run(0)) is None


@pytest.mark.parametrize(
    "bookkeeping",
    [
        lambda run, folder: {"at": time.time(), "began": time.time_ns()},
        lambda run, folder: {"saved": datetime.datetime.now().isoformat()},
        lambda run, folder: {"name": time.strftime("run_%Y%m%d_") + str(run)},
        lambda run, folder: {"elapsed": 1.5 + run, "epoch_times": [0.1, 0.2 + run]},
        lambda run, folder: {"step_seconds": np.full(3, 0.1 + run)},
        lambda run, folder: {"history": [f"epoch 1 took {run}.25s"], "log": [f"pid {run}"]},
        lambda run, folder: {"in": f"runs/{run}", "name": folder.name, "best": [f"{folder}/a.pt"]},
        lambda run, folder: {"scores": {f"{folder}/a.pt": torch.ones(1)}},
        lambda run, folder: {"args": argparse.Namespace(workers=run), "id": str(uuid.uuid4())},
    ],
)
def test_bookkeeping_only_gets_a_note(bookkeeping, record_of, tmp_path):
    def save(run):
        (folder := tmp_path / f"fresh{run}").mkdir()
        torch.save({"weight": torch.ones(1), **bookkeeping(run, folder)}, folder / "last.pt")

    comparison = compare(record_of(save, 0), record_of(save, 1))
    assert comparison.difference is None
    is_only_a_key = "scores" in bookkeeping(0, tmp_path)
    assert ("is not compared" in str(notes.of_run(comparison.second, comparison))) != is_only_a_key


def test_dropout_in_eval_mode_is_named(record_of, marked_line):
    class Attend(nn.Linear):
        def forward(self, values):
            values = super().forward(values)
            attend = nn.functional.scaled_dot_product_attention
            return attend(values, values, values, dropout_p=self.p)  # here

    def run(seed, p):
        torch.manual_seed(seed)
        model = Attend(4, 4).eval()
        model.p = p
        model.load_state_dict({"weight": torch.eye(4), "bias": torch.ones(4)})
        model(torch.arange(64.0).view(1, 1, 16, 4).sin()).sum().item()

    unseeded = compare(record_of(run, 0, 0.5), record_of(run, 1, 0.5))
    assert unseeded.difference.line == (__file__, marked_line())
    for p in (0.5, 0):
        said = " ".join(notes.of_run(record_of(run, 0, p)))
        assert ("in eval mode at" in said and f":{marked_line()} (Attend)" in said) == bool(p)


def test_a_checkpoints_recomputation_is_named_with_its_line(record_of, marked_line):
    model = nn.Sequential(nn.Linear(3, 3), nn.GELU(), nn.Linear(3, 1))

    def run(recomputes):
        model.zero_grad()
        forward = functools.partial(checkpoint, model, use_reentrant=False) if recomputes else model
        forward(torch.ones(2, 3)).sum().backward()  # here

    comparison = compare(record_of(run, False), record_of(run, True))
    assert comparison.difference.line == (__file__, marked_line())
    assert "This is a checkpoint's recomputation" in report.text(comparison, wording.TWO_RUNS)


AVERAGING = """
    import sys, torch

    def main():
        model = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.BatchNorm1d(2))
        average = torch.optim.swa_utils.AveragedModel(model)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        parts, losses, first = {"model": model, "average": average}, [], 0
        if "resume" in sys.argv:
            saved, first = torch.load("middle.pt"), 3
            for name in parts.keys() - {*sys.argv}:
                parts[name].load_state_dict(saved[name])
            if "buffers" in sys.argv:
                model[1].reset_running_stats()
        for step in range(first, 6):
            optimizer.zero_grad()
            loss = model(torch.arange(16.0).view(4, 4).add(step).sin()).exp().sum()
            loss.backward(), optimizer.step(), average.update_parameters(model)
            losses.append(loss.item())
            if step == 2:
                torch.save({name: part.state_dict() for name, part in parts.items()}, "middle.pt")
        torch.save({"losses": losses, "first": first, "weight": model[0].weight}, "last.pt")

    main()
"""


@pytest.mark.slow
def test_a_resume_fails_if_it_loses_the_average_or_the_buffers(check):
    check.write(AVERAGING)
    options = ("--json", "--seed=0", "--weights")
    check(*options, "--save=whole", "train.py", status=0)
    resumed = (*options, "--against=whole", "train.py", "resume")
    assert check(*resumed, status=0)["resumed_at"] == 3
    for lost, field in [("average", "Linear.weight"), ("buffers", "BatchNorm1d.running_mean")]:
        difference = check.difference(*resumed, lost)
        assert difference["result"]["kind"] == "models" and field in difference["result"]["fields"]
        assert "an averaged copy's too" in difference["advice"]


@pytest.mark.slow
def test_a_pass_says_how_far_it_goes_and_what_it_is_worth(check):
    check.write("""
        import json, numpy as np, torch

        torch.manual_seed(0)
        json.dump([], open("log.json", "w"))
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(20):
            (model(torch.ones(2)) - 100).sqrt().backward(), optimizer.step()
    """)
    text = " ".join(check("train.py", status=0).split())
    assert text.startswith("REPEATABLE for the first 10 optimizer steps.")
    assert "Nothing seeded Python's global generator and NumPy's global generator" in text
    assert "These weights are all NaN" in text and "Linear.weight" in text
    assert "The program also wrote log.json" in text


CACHED_SPLIT = """
    import os, sys, urllib.request
    import numpy as np, torch

    if not os.path.exists("data"):
        os.mkdir("data")
        if sys.argv[1].startswith("http"):
            urllib.request.urlretrieve(sys.argv[1], "data/split.txt")
        else:
            open("data/split.txt", "w").write(str(eval(sys.argv[1])))
    open("runs", "a").write("x")
    torch.tensor(int(open("data/split.txt").read())).neg()
"""


@pytest.mark.slow
def test_a_choice_that_only_the_first_run_made_is_made_again(check):
    check.write(CACHED_SPLIT)
    text = check("train.py", "os.getpid()", status=1)
    assert "without the files of run 1" in " ".join(text.split())
    assert (check.folder / "runs").read_text() == "xx"
    assert (check.folder / "data/split.txt").exists()


@pytest.mark.slow
def test_a_saved_runs_unseeded_choice_is_no_pass(check):
    check.write(CACHED_SPLIT)
    command = ("train.py", "np.random.randint(10**9)")
    check("--save=first", *command, status=0)
    assert "data/split.txt" in check("--json", "--against=first", *command, status=2)["error"]


@pytest.mark.slow
def test_a_download_raises_no_alarm(check, tmp_path_factory):
    (served := tmp_path_factory.mktemp("served")).joinpath("split").write_text("7")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        check.write(CACHED_SPLIT)
        text = check("train.py", f"http://127.0.0.1:{server.server_port}/split", status=0)
        server.shutdown()
    assert "again" not in text + check.stderr
