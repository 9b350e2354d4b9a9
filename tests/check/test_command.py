"""`xpu-compile-enable check`, in fresh processes."""

import os
import signal
import time
from pathlib import Path

import pytest
import torch

from xpu_compile_enable.records.record import Record

TRAINING = """
    import os, sys, tempfile, torch

    print("the script's own output")
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    class Samples(torch.utils.data.IterableDataset):
        def __iter__(self):
            open(f"{os.getpid()}.pid", "w").close()
            for step in range(10**9):
                yield torch.rand(2) + (os.getpid() if str(step) in sys.argv else 0)

    with tempfile.TemporaryDirectory(prefix="script-"):
        for batch in torch.utils.data.DataLoader(Samples(), num_workers=1):
            model(batch).sum().backward()
            optimizer.step()
"""


def leftovers(check):
    return [path.name for path in check.scratch.iterdir() if "torchinductor" not in path.name]


def test_it_finds_a_loaders_difference_and_leaves_nothing_behind(check):
    check.write(TRAINING)
    report = check("--json", "--seed", "0", "train.py", "3", "--steps", "x", status=1)
    difference = report["difference"]
    assert [report[key] for key in ("repeatable", "steps", "stopped")] == [False, 10, True]
    assert [difference[key] for key in ("cause", "operator", "file", "line", "step", "module")] == [
        *("data", "aten::addmm", str(check.folder / "train.py")),
        *(check.line_of("backward"), 3, "Linear"),
    ]
    assert "Run 2 of 2: step 10 of 10" in check.stderr and "NOT REPEATABLE" in check.stderr
    assert not check.survivors() and not leftovers(check)


@pytest.mark.slow
def test_a_saved_run_is_compared_over_its_own_steps(check):
    check.write(TRAINING)
    assert "Saved one run to a b" in check(
        "--seed=0", "--steps=3", "--save=a b", "train.py", status=0
    )
    check.write("# The lines have moved.\n" + (check.folder / "train.py").read_text())
    report = check("--seed", "0", "--against", "a b", "-m", "train", "3", status=0)
    assert report.startswith("REPEATABLE") and "3 optimizer steps" in report
    for refused, message in [
        (["--steps=all"], "a b ends after 3 optimizer steps"),
        (["--steps=4"], "Save it again with `--steps 4`"),
        (["--save", "./a b"], "which --against reads"),
    ]:
        check("--against", "a b", *refused, "train.py", status=2)
        assert message in check.stderr
    assert len(list(check.folder.glob("*.pid"))) == 2


@pytest.mark.slow
def test_a_damaged_record_may_be_replaced_and_any_name_is_printed(check):
    check.write("import torch; torch.ones(1)")
    path = check.folder / "größe.record"
    path.write_bytes(Path(__file__).with_name("version-1.record").read_bytes()[:100])
    report = check("--save", path.name, "train.py", status=0, PYTHONIOENCODING="ascii")
    assert "Saved one run to gr" in report
    Record(path).read_through()


def test_simulate_lists_its_obstacles_even_if_the_script_stops_at_one(check):
    check.write("""
        import torch
        values = torch.ones(4, 2, device="xpu").double()
        torch.library.define("mine::twice", "(Tensor values) -> Tensor")
        torch.library.impl("mine::twice", "cpu")(lambda values: values * 2)
        torch.ops.mine.twice(values)
    """)
    report = check("--simulate", "--json", "train.py", status=2)
    assert [(each["kind"], each["line"]) for each in report["obstacles"]] == [
        ("float64", 3),
        ("missing-operator", 6),
    ]
    assert "NotImplementedError" in check.stderr and "train.py:3  aten::_to_copy" in check.stderr


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("print('sorry'); raise SystemExit(3)", "exit status 3.\n\nThe end of its output:\nsorry"),
        ("import os; os.kill(os.getpid(), 9)", "signal 9 (Killed)"),
        ("input()", "EOFError"),
        ("print('no torch')", "ran no operator of torch"),
    ],
)
def test_a_script_that_cannot_be_compared_is_no_pass(code, message, check):
    check.write(code)
    report = check("--json", "train.py", status=2)
    assert report["repeatable"] is None and message in report["error"] and message in check.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "usage: xpu-compile-enable check"),
        ("--steps 0 train.py", "neither a number from 1 up, nor `all`"),
        ("--steps train.py", "'train.py' is neither"),
        ("--step 3 train.py", "unrecognized arguments: --step"),
        ("missing.py", "missing.py"),
        ("--against gone train.py", "cannot read gone: No such file"),
        ("--against train.py train.py", "not a record"),
        ("--save no/folder train.py", "cannot save to no/folder"),
        ("--save train.py --seed 0 train.py", "would overwrite train.py"),
        ("--save weights.pt train.py", "would overwrite weights.pt, which is no record"),
    ],
)
def test_bad_input_runs_nothing(arguments, message, check):
    check.write("open('ran', 'w')")
    torch.save(torch.ones(1), check.folder / "weights.pt")  # a zip archive too
    assert check(*arguments.split(), status=2) == ""
    assert message in check.stderr and "Traceback" not in check.stderr
    assert not (check.folder / "ran").exists()


def interrupt(check, process, number, *, once_there_are):
    while len(list(check.folder.glob("*.pid"))) < once_there_are:
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
    os.kill(process.pid, number)
    try:
        assert "Traceback" not in process.communicate(timeout=120)[1]
    finally:
        process.terminate()
    assert process.returncode == 130
    assert not check.survivors()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_even_a_stubborn_worker(number, check):
    check.write("""
        import os, signal, time
        if not os.fork():
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        open(f"{os.getpid()}.pid", "w").close()
        time.sleep(100)
    """)
    interrupt(check, check.start("train.py"), number, once_there_are=2)
    assert not leftovers(check)


@pytest.mark.slow
def test_all_steps_run_even_to_an_abrupt_end(check):
    check.write("""
        import os, torch
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
        for _ in range(12):
            optimizer.step()
        torch.ones(1) * os.getpid()
        os._exit(0)
    """)
    assert check("--steps", "all", "--json", "train.py", status=1)["difference"]["step"] == 12


TORCHRUN = (
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
)
DATA_PARALLEL = """
    import os, sys, torch
    from torch import distributed

    distributed.init_process_group("gloo")
    distributed.broadcast_object_list([f"logs/{os.getpid()}"])
    open(f"{os.getpid()}.pid", "w").close()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(10**9):
        batch = torch.rand(2)
        if distributed.get_rank() == 1:
            for _ in range(50):  # so that rank 0 differs at an earlier count of operators
                batch = batch + 0
            if step == 2:
                batch = batch * os.getpid()
        model(batch).sum().backward()
        optimizer.step()
"""


@pytest.mark.slow
def test_it_names_the_rank_where_the_difference_began(check):
    check.write(DATA_PARALLEL)
    report = check("--seed=0", "--steps=4", "--json", *TORCHRUN, "train.py", status=1, RANK="1")
    found = [report["difference"][key] for key in ("process", "cause", "step", "line")]
    assert found == ["rank 1", "data", 2, check.line_of("* os.getpid()")]
    assert not check.survivors()


@pytest.mark.slow
def test_an_interrupt_ends_the_ranks(check):
    check.write(DATA_PARALLEL)
    process = check.start("--steps=all", *TORCHRUN, "train.py")
    interrupt(check, process, signal.SIGINT, once_there_are=2)
