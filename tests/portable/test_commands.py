"""`--portable` on each command, and the other ways in."""

import json

import pytest
import torch
from support.checker import checker_in
from support.docs import commands

pytestmark = pytest.mark.skipif(torch.__version__ < "2.9", reason="the mode needs torch 2.9")
TRAINING = """
    import torch
    from torch import nn

    device = "xpu" if torch.xpu.is_available() else "cpu"
    model = nn.Sequential(
        nn.Conv2d(3, 20, 3), nn.BatchNorm2d(20), nn.GELU(), nn.Flatten(2), nn.Dropout(0.1),
        nn.TransformerEncoderLayer(36, 2, 40, batch_first=True), nn.Flatten(), nn.Linear(720, 4),
    )
    nn.init.trunc_normal_(model[-1].weight, std=0.02)
    optimizer = torch.optim.NAdam(model.to(device).parameters())

    def step():
        optimizer.zero_grad()
        scores = model(torch.randn(4, 3, 8, 8, device=device))
        nn.functional.cross_entropy(scores, torch.arange(4, device=device)).backward()
        optimizer.step()
"""
THREE_STEPS = """
    for _ in range(3):
        step()
    print(model[0].weight.view(torch.int32).sum().item())
"""


@pytest.fixture
def command(tmp_path, xpu):
    for checker in checker_in(tmp_path):

        def run(name, *arguments, checker=checker, **options):
            checker.command = name
            return checker(*arguments, **options)

        run.checker = checker
        yield run


def test_run_gives_the_same_bits_on_the_simulated_xpu_which_stock_does_not(command):
    command.checker.write(TRAINING, THREE_STEPS)
    ((run, portable, *rest),) = commands("guides/portable.md")
    on_the_cpu = command(run, portable, *rest, status=0)
    assert command(run, portable, "--simulate", *rest, status=0) == on_the_cpu
    assert command(run, *rest, status=0) != on_the_cpu


def test_check_lists_every_refused_operator_in_one_run_even_a_workers(command):
    command.checker.write("""
        import torch

        class Samples(torch.utils.data.TensorDataset):
            def __getitem__(self, index):
                return torch.poisson(self.tensors[0][index])  # in a worker

        for batch in torch.utils.data.DataLoader(Samples(torch.ones(4, 2)), 2, num_workers=1):
            spectrum = torch.fft.rfft(batch).abs()
            spectrum.lgamma()
    """)
    ((check, *rest),) = commands("guides/portable.md", "Operators that it refuses")
    report = command(check, "--json", *rest, status=2)
    line_of = command.checker.line_of
    assert {(each["kind"], each["operator"], each["line"]) for each in report["obstacles"]} == {
        ("not-portable", "aten::poisson", line_of("in a worker")),
        ("not-portable", "aten::_fft_r2c", line_of("rfft")),
        ("not-portable", "aten::lgamma", line_of("lgamma")),
    }
    assert report["repeatable"] is None and "train.py:10" in command.checker.stderr


@pytest.mark.slow
def test_check_passes_a_portable_run_and_compares_two_devices(command):
    command.checker.write(TRAINING, THREE_STEPS)
    report = command(
        "check", "--json", "--portable", "--seed", "0", "--simulate", "train.py", status=0
    )
    assert report["repeatable"] and not report["obstacles"]
    save, compare = commands("guides/portable.md", "Comparing two devices")
    command(*save, status=0)
    assert "The results agree in every bit" in command(*compare, status=0)
    without = [word for word in compare if word != "--portable"]
    assert "only one of them was in the portable mode" in command(*without, status=1)


@pytest.mark.slow
def test_compare_calls_the_mode_rounding(command):
    command.checker.write(TRAINING, THREE_STEPS)
    report = command(
        "compare", "--json", "train.py", "XPU_COMPILE_ENABLE_PORTABLE=1 train.py", status=0
    )
    assert report["verdict"] == "rounding"


@pytest.mark.slow
def test_a_checkpoint_from_one_device_resumes_on_another(command):
    command.checker.write(
        TRAINING,
        """
        import os

        if os.path.exists("last.pt"):
            weights, moments, random = torch.load("last.pt", map_location="cpu")
            model.load_state_dict(weights), optimizer.load_state_dict(moments)
            torch.set_rng_state(random)
        else:
            step(), step()
            state = model.state_dict(), optimizer.state_dict(), torch.get_rng_state()
            torch.save(state, "last.pt")
        """,
        THREE_STEPS,
    )
    unbroken = command("run", "--portable", "--seed", "0", "--simulate", "train.py", status=0)
    assert command("run", "--portable", "--seed", "1", "train.py", status=0) == unbroken


@pytest.mark.slow
def test_a_spawned_worker_is_in_the_mode_that_enable_turned_on(run_python):
    code = """
        import multiprocessing, torch, xpu_compile_enable

        def bits():
            return torch.linspace(-5, 5, 1001).exp().tolist()

        if __name__ == "__main__":
            of_stock = bits()
            xpu_compile_enable.enable(portable=True)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.apply(bits) == bits() != of_stock
            print("the same")
    """
    assert run_python(code).stdout == "the same\n"


RANKS = """
    import json, torch, torch.distributed as dist

    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    terms, model = torch.randn(ranks, 999), torch.nn.Linear(999, 1, bias=False)
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    wrapped(terms[rank]).sum().backward()
    total, largest, part = terms[rank].clone(), terms[rank].clone(), torch.empty(999 // ranks)
    dist.all_reduce(total, async_op=True).wait()
    dist.all_reduce(largest, dist.ReduceOp.MAX)
    dist.reduce_scatter_tensor(part, terms[rank].clone())
    exact = terms.double().sum(0).float()
    agree = [
        torch.equal(total, exact),
        torch.equal(part, exact.chunk(ranks)[rank]),
        torch.equal(model.weight.grad[0], (terms * (1 / ranks)).double().sum(0).float()),
        torch.equal(largest, terms.amax(0)),
    ]
    if rank == 1:
        print(json.dumps(agree))
    dist.destroy_process_group()
"""


@pytest.mark.slow
def test_a_sum_across_ranks_is_rounded_once_whatever_the_back_end_does(command):
    command.checker.write(RANKS)
    launch = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "3", "train.py"
    assert json.loads(command("run", *launch, status=0)) == [False, False, False, True]
    assert json.loads(command("run", "--portable", *launch, status=0)) == [True] * 4
