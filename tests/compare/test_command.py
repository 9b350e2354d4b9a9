"""`xpu-compile-enable compare`, as a user runs it."""

import shutil
import zipfile
from pathlib import Path

import pytest
from support.checker import checker_in
from support.docs import commands

TRAINING = """
    import os, sys, torch

    parts = int(sys.argv[2]) if "--accumulate" in sys.argv else 1
    ranks, rank = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
    torch.manual_seed(1)
    model = called = torch.nn.Sequential(torch.nn.Embedding(20, 16), torch.nn.Linear(16, 20))
    if ranks > 1:
        torch.distributed.init_process_group("gloo")
        called = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    for step in range(int(os.environ.get("STEPS", 3))):
        tokens = torch.randint(20, (8, 10))
        labels = tokens.roll(1, 1)
        labels[:4, int(os.environ.get("SHORT", 10)) :] = -100
        optimizer.zero_grad()
        for x, y in zip(tokens[rank::ranks].chunk(parts), labels[rank::ranks].chunk(parts)):
            scores = called(x).flatten(0, 1)  # here
            (torch.nn.functional.cross_entropy(scores, y.flatten()) / parts).backward()
        optimizer.step()
    if rank == 0:
        torch.save(called.state_dict(), "last.pt")
        open(f"log-{os.getpid()}.txt", "w").close()
        print(model[1].weight.sum().item(), file=open("history.txt", "a"))
"""


@pytest.fixture
def compare(tmp_path):
    for checker in checker_in(tmp_path):
        checker.command = "compare"
        checker.write(TRAINING)
        yield checker


def test_a_mean_of_means_is_real_and_shaken_runs_leave_no_file(compare):
    (compare.folder / "history.txt").write_text("old\n")
    ((_, *documented),) = commands("guides/compare.md")
    report = compare("--json", *documented, status=1, SHORT="2")
    assert report["first"].items() >= {
        "what": "gradient",
        "name": "Sequential.1.bias",
        "step": 0,
        "module": "Sequential.1 (Linear)",
        "file": str(compare.folder / "train.py"),
        "line": compare.line_of("# here"),
    }.items()  # fmt: skip
    assert "The model's outputs agree" in compare.stderr
    assert len([*compare.folder.glob("log-*")]) == 2 and (compare.folder / "last.pt").exists()
    assert (compare.folder / "history.txt").read_text().startswith("old\n")


@pytest.mark.slow
def test_ranks_that_share_the_batch_and_eager_code_are_rounding(compare):
    for _, *documented in commands("guides/compare.md", "Other changes"):
        ranks = "torchrun" in documented[-1]
        assert compare(*documented, status=0).startswith("ROUNDING" if ranks else "IDENTICAL")


@pytest.mark.slow
def test_a_sharded_model_is_matched_with_the_whole_one(compare):
    sharding = (
        "from torch.distributed import device_mesh, fsdp; "
        "fsdp.fully_shard(model, mesh=device_mesh.init_device_mesh('cpu', [2]))"
    )
    wrapping = "called = torch.nn.parallel.DistributedDataParallel(model)"
    compare.write(TRAINING.replace(wrapping, sharding).replace("rank == 0", "False"))
    ranks = "torchrun --standalone --nproc-per-node 2 train.py"
    report = compare("--json", "--steps=2", "train.py", ranks, status=0)
    assert report["verdict"] == "rounding" and "counterpart" not in compare.stderr


@pytest.mark.slow
def test_a_baseline_travels_and_holds_no_secret(compare):
    (_, *saving), (_, *against) = commands("guides/compare.md", "On another machine")
    saving[-1] += " --token hunter2"
    compare(*saving, status=0, STEPS="100")
    assert b"hunter2" not in zipfile.ZipFile(compare.folder / saving[1]).read("baseline.json")
    against[-1] = f"STEPS=100 {against[-1]} --accumulate 2"
    report = compare("--json", *against, status=0)
    assert (report["verdict"], report["steps"], report["stopped"]) == ("rounding", 10, True)
    assert not (compare.folder / "last.pt").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train.py"], "give two commands"),
        (["train.py", "train.py", "4"], "each in quotes, and not 3"),
        (["train.py", "train.py --name 'a --token hunter2"], "badly quoted"),
        (["train.py", "LR=1"], "names no script"),
        (["train.py", "missing.py"], "missing.py"),
        (["train.py", "train.py > log"], "only a shell knows `>`"),
        (["train.py", "XPU_COMPILE_ENABLE_ROUTE=fast train.py"], "fast"),
        (["--against=of-check", "train.py"], "is a record of `check`, and holds no baseline"),
        (["--against=train.py", "train.py"], "holds no baseline"),
        (["--against=gone", "train.py"], "cannot read gone"),
        (["--against=saved", "--seed=3", "train.py"], "saved with the seed 0"),
        (["--against=saved", "--steps=9", "train.py"], "holds 2 optimizer steps"),
        (["--save=of-check", "train.py"], "which is no baseline"),
        (["--save=new", "train.py", "train.py"], "give one command"),
    ],
)
def test_bad_input_runs_nothing(arguments, message, compare):
    compare.write("open('ran', 'w')")
    shutil.copy(Path(__file__).parents[1] / "check/version-3.record", compare.folder / "of-check")
    shutil.copy(Path(__file__).with_name("version-1.baseline"), compare.folder / "saved")
    report = compare("--json", *arguments, status=2)
    assert report["verdict"] is None and message in report["error"]
    assert "hunter2" not in compare.stderr and not (compare.folder / "ran").exists()


def test_a_run_that_fails_is_no_verdict(compare):
    compare.write("import os; raise SystemExit(os.environ['WHY'] + os.environ['HF_TOKEN'])")
    report = compare("--json", "WHY='refused: ' HF_TOKEN=hunter2 train.py", "train.py", status=2)
    assert "the first command failed with exit status 1" in report["error"]
    assert report["error"].endswith("refused: ***")
