"""`check` follows every process and thread, and says so where it could not."""

import sys

import pytest

from xpu_compile_enable.records.record import Record

TRAIN = """
    import multiprocessing, os, subprocess, sys, threading, time
    import torch

    def train(name="", steps=3):
        open(f"{os.getpid()}.pid", "w").close()
        weight = torch.ones(2, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.1)
        for step in range(steps):
            is_planted = name == os.environ.get("PLANT") and step == 1
            weight.mul(os.getpid() if is_planted else 2).sum().backward()  # planted
            optimizer.step()
        return weight.detach()
"""


def assert_found_in(check, process, plant, *options):
    difference = check.difference("--against=clean", *options, "train.py", PLANT=plant)
    found = [difference[key] for key in ("process", "step", "line")]
    assert found == [process, 1, check.line_of("# planted")]


def test_a_probe_a_thread_and_a_child_are_all_followed(check):
    check.write(
        """
        import subprocess, sys
        subprocess.run([sys.executable, "-c", "import os; os.getpid()"])
        """,
        TRAIN,
        """
        thread = threading.Thread(target=train, args=["thread"])
        thread.start(), thread.join()
        child = multiprocessing.get_context("fork").Process(target=train, args=["child"])
        child.start(), child.join()
        subprocess.Popen(["sh", "-c", "touch $$.pid; exec sleep 100"], start_new_session=True)
        train("main")
        """,
    )
    report = check("--json", "--save=clean", "train.py", status=0)
    assert any("left `sleep 100` running" in note for note in report["notes"])
    names = {*Record(check.folder / "clean").processes}
    assert names == {"main", "main, thread 1", "main, process 1"}
    assert_found_in(check, "main, thread 1", "thread")
    assert not check.survivors()


@pytest.mark.slow
def test_each_stage_of_a_script_is_compared_and_a_probe_takes_none_of_them(check):
    stages = """
        import subprocess, sys

        if not sys.argv[1:]:
            subprocess.run([sys.executable, "-c", "import torch; torch.ones(1) + 1"])
            sys.exit(subprocess.run([sys.executable, "train.py", "second"]).returncode)
    """
    check.write(stages, TRAIN, "train(sys.argv[1])")
    check("--save=clean", "train.py", status=0)
    assert_found_in(check, "process 2", "second")


@pytest.mark.slow
def test_spawned_ranks_are_named_by_their_rank(check):
    spawning = """
        def work(rank, path):
            torch.distributed.init_process_group("gloo", f"file://{path}", rank=rank, world_size=2)
            torch.distributed.all_reduce(train(f"rank {rank}"))
            torch.distributed.destroy_process_group()

        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, [os.path.abspath(f"store-{os.getpid()}")], nprocs=2)
    """
    check.write(TRAIN, spawning)
    check("--save=clean", "train.py", status=0)
    assert {*Record(check.folder / "clean").processes} == {"rank 0", "rank 1"}


@pytest.mark.slow
def test_a_child_that_never_ends_is_stopped_at_the_limit(check):
    endless = "multiprocessing.get_context('fork').Process(target=train, args=['', 10**9]).start()"
    check.write(TRAIN, endless)
    assert check("--json", "--save=clean", "train.py", status=0)["stopped"]
    assert Record(check.folder / "clean").steps == 10
    assert not check.survivors()


@pytest.mark.slow
def test_a_trainer_that_lags_when_the_run_is_stopped_gets_a_note(check):
    lagging = """
        has_stepped = threading.Event()
        lag = lambda: (train(steps=1), has_stepped.set(), time.sleep(100))
        threading.Thread(target=lag, daemon=True).start()
        has_stepped.wait()
        train(steps=100)
    """
    check.write(TRAIN, lagging)
    report = check("--json", "--save=clean", "train.py", status=0)
    assert any("'main, thread 1' had only reached its step 1" in note for note in report["notes"])


@pytest.mark.slow
def test_tasks_that_land_on_other_workers_are_no_difference(check):
    tasks = """
        import functools
        from concurrent import futures

        def task(pool, number):
            time.sleep(0.3 if number == int(os.environ["LATE"]) else 0.01)
            return (torch.ones(2) * number * (3 if os.environ.get("PLANT") == pool else 2)).tolist()

        forking = multiprocessing.get_context("fork")
        for name, make in [
            ("processes", lambda: forking.Pool(2)),
            ("executor", lambda: futures.ProcessPoolExecutor(2, forking)),
            ("threads", lambda: futures.ThreadPoolExecutor(2)),
        ]:
            with make() as pool:
                print(list(pool.map(functools.partial(task, name), range(6))))
        train()
    """
    check.write(TRAIN, tasks)
    check("--save=clean", "train.py", status=0, LATE="0")
    check("--against=clean", "train.py", status=0, LATE="1")
    for pool in ("processes", "threads"):
        difference = check.difference("--against=clean", "train.py", LATE="1", PLANT=pool)
        assert difference["line"] == check.line_of("* number")


@pytest.mark.slow
def test_an_optimizer_for_each_parameter_does_not_end_the_run_early(check):
    check.write("""
        import os, torch
        weights = [torch.ones(1, requires_grad=True) for _ in range(12)]
        optimizers = [torch.optim.SGD([weight], lr=0.1) for weight in weights]
        for step in range(100):
            (sum(weights) * (os.getpid() if step == 2 else 1)).backward()
            for optimizer in optimizers:
                optimizer.step()
    """)
    report = check("--json", "train.py", status=1)
    assert (report["difference"]["step"], report["steps"]) == (2 * 12, 9 * 12 + 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("unseen", "message"),
    [
        (
            """
            child = multiprocessing.get_context("fork").Process(
                target=lambda: (train(), os.kill(os.getpid(), 9))
            )
            child.start(), child.join()
            """,
            "ended before its record was whole",
        ),
        (
            f"""
            code = "import sys, time; sys.path += {sys.path}; import torch; time.sleep(1)"
            subprocess.run([sys.executable, "-S", "-c", code], check=True)
            """,
            "used torch without the plugin",
        ),
        (
            """
            import _thread
            done = threading.Event()
            _thread.start_new_thread(lambda: (train(), done.set()), ())
            done.wait()
            """,
            "in a thread that was not watched",
        ),
        (
            """
            if not os.fork():
                torch.ones(1).neg(), time.sleep(100), train()
            """,
            "'main, process 1' was still at work when the program ended",
        ),
    ],
    ids=["killed", "without the plugin", "bare thread", "left in the background"],
)
def test_work_that_went_unseen_is_no_pass(unseen, message, check):
    check.write(TRAIN, "train()\n", unseen)
    report = check("--json", "--save=clean", "train.py", status=2)
    assert report["repeatable"] is None and message in report["error"]
    assert not (check.folder / "clean").exists()


@pytest.mark.slow
@pytest.mark.parametrize("trains_on", [False, True])
def test_failures_that_the_program_hides_are_named(trains_on, check):
    failing = """
        def fail():
            train()
            raise ValueError("no labels")

        for worker in (multiprocessing.get_context("fork").Process, threading.Thread):
            helper = worker(target=fail, name="helper")
            helper.start(), helper.join()
        subprocess.run([sys.executable, "-c", "import a_probe_that_fails"])
        if sys.argv[1] == "True":
            train()
        else:
            sys.excepthook = print
            fail()
    """
    check.write(TRAIN, failing)
    pipe = f"{sys.executable} train.py {trains_on} 2>&1 | cat"
    report = check("--json", "--save=clean", "sh", "-c", pipe, status=0 if trains_on else 2)
    said = " ".join(report["notes"] if trains_on else report["error"].split())
    assert "The process 'helper' failed with exit status 1" in said
    assert "The thread 'helper' failed with ValueError('no labels')" in said
    assert ("`train.py` failed with ValueError('no labels')" in said) != trains_on
    assert "probe" not in said
