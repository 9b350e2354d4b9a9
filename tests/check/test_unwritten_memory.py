"""Reading memory that nobody wrote is a difference. Holding or overwriting it is none."""

import io

import numpy as np
import pytest
import torch
from torch import nn

from xpu_compile_enable.check import notes
from xpu_compile_enable.check.compare import compare


def half_written(device):
    values = torch.empty(8, device=device)  # allocates
    values[:4] = 1
    return values


READS = {
    "a sum": lambda device: half_written(device).sum(),
    "a softmax, which cancels a constant": lambda device: half_written(device)[4:].softmax(0),
    "a column's softmax": lambda device: half_written(device)[4:].view(2, 2).softmax(0),
    "a comparison": lambda device: half_written(device)[4:] > 1e9,
    "a product with zero, which keeps a NaN": lambda device: half_written(device)[4:].mul_(0),
    "a copy's values": lambda device: torch.cat([half_written(device)] * 2).exp(),
    "one number": lambda device: half_written(device)[7].item(),
    "a list": lambda device: half_written(device).tolist(),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_read_names_the_line_that_allocated(read, device, record_of):
    runs = (record_of(read, device, fill=fill) for fill in (0, 1))
    source = compare(*runs).source
    line = half_written.__code__.co_firstlineno + 1
    assert source[:3] == ("uninitialised-memory", __file__, line)


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.Tensor(4),
        lambda: torch.empty(4, dtype=torch.bfloat16),
        lambda: torch.empty(4, dtype=torch.int64),
        lambda: torch.empty(4, dtype=torch.bool),
        lambda: torch.empty(4, dtype=torch.complex64),
        lambda: torch.ones(4).new_empty(4),
        lambda: torch.empty_like(torch.ones(4)),
        lambda: torch.empty_strided((2, 2), (1, 2)),
        lambda: torch.ones(2).resize_(4),
        lambda: nn.utils.skip_init(nn.Linear, 2, 2).weight,
    ],
)
def test_every_way_to_allocate_is_filled(allocate, difference_of):
    assert difference_of(lambda run: allocate().sum()).is_unwritten


def numpy_writes_it(device):
    values = torch.empty(4)
    values.numpy()[:] = 2
    values.to(device).sum()


def an_unused_parameter_is_optimized(device):
    used, unused = (nn.Parameter(make(4, device=device)) for make in (torch.ones, torch.empty))
    used.sum().backward()
    torch.optim.SGD([used, unused]).step()


@pytest.mark.parametrize(
    "harmless",
    [
        lambda device: half_written(device)[:4].sum(),
        lambda device: half_written(device).clone()[:4].sum(),
        lambda device: half_written(device).fill_(2).sum(),
        lambda device: torch.add(torch.ones(8, device=device), 1, out=half_written(device)).sum(),
        lambda device: torch.zeros_like(half_written(device)).sum(),
        lambda device: torch.where(
            torch.arange(8, device=device) < 4, half_written(device), 0
        ).sum(),
        lambda device: nn.Parameter(half_written(device)).data.fill_(2).sum(),
        lambda device: nn.Parameter(half_written(device)).detach().zero_().sum(),
        lambda device: half_written(device)[:4].tolist(),
        numpy_writes_it,
        an_unused_parameter_is_optimized,
    ],
)
def test_memory_that_is_not_read_is_no_difference(harmless, device, difference_of):
    assert difference_of(lambda run: harmless(device)) is None


@pytest.mark.parametrize(("length", "is_noted"), [(8, True), (4, False)])
def test_unwritten_values_that_go_to_numpy_get_a_note(length, is_noted, device, record_of):
    def run():
        numpy_writes_it(device)
        np.asarray(half_written(device)[:length].cpu())

    comparison = compare(*(record_of(run, fill=fill) for fill in (0, 1)))
    found = [note for note in notes.of_run(comparison.second, comparison) if "NumPy" in note]
    allocation = f"test_unwritten_memory.py:{half_written.__code__.co_firstlineno + 1} "
    assert comparison.difference is None
    assert [allocation in note for note in found] == [True] * is_noted


@pytest.mark.parametrize(
    ("folder", "trains", "passes"),
    [("site-packages", False, True), ("site-packages", True, False), ("project", False, False)],
)
def test_a_librarys_warm_up_passes_unless_it_changes_the_model(
    folder, trains, passes, record_of, tmp_path
):
    source = "def warm_up(model): model(torch.empty(4, 2).half().float())"
    exec(compile(source, tmp_path / folder / "warm.py", "exec"), library := {"torch": torch})

    def run():
        model = nn.BatchNorm1d(2).train(trains)
        library["warm_up"](model)
        torch.save(model.state_dict(), io.BytesIO())

    comparison = compare(*(record_of(run, fill=fill) for fill in (0, 1)))
    assert (comparison.difference is None) == passes
    assert ("warm-up" in str(notes.of_run(comparison.second, comparison))) == passes


def test_torchs_own_fill_repeats(deterministic, difference_of):
    assert torch.utils.deterministic.fill_uninitialized_memory
    assert difference_of(lambda run: torch.empty(4).sum()) is None


@pytest.mark.slow
def test_a_saved_run_and_a_loaders_worker_are_filled_differently_too(check):
    check.write("""
        import os, torch

        class Samples(torch.utils.data.Dataset):
            def __len__(self):
                return 2

            def __getitem__(self, index):
                return torch.empty(2) if os.environ.get("IN_WORKER") else torch.ones(2)

        shift = torch.nn.Parameter(torch.Tensor(2))
        for batch in torch.utils.data.DataLoader(Samples(), num_workers=1):
            print(batch.sum() if os.environ.get("IN_WORKER") else (batch + shift).sum())
    """)
    check("--seed=0", "--save=first", "train.py", status=0)
    source = check.difference("--seed=0", "--against=first", "train.py")["source"]
    assert (source["kind"], source["line"]) == ("uninitialised-memory", check.line_of("Tensor(2)"))
    source = check.difference("--seed=0", "train.py", IN_WORKER="1")["source"]
    assert (source["kind"], source["line"]) == ("dataset", check.line_of("__getitem__"))
