"""A change after the last operator shows in what the run saves, or in its parameters at exit."""

import io
import pickle

import pytest
import torch


def pruned(run):
    weight = torch.ones(4)
    weight.numpy()[run] = 0
    return weight


@pytest.mark.parametrize(
    "checkpoint",
    [
        lambda run: {"model": {"weight": pruned(run)}},
        lambda run: [torch.ones(1), pruned(run).numpy()],
        lambda run: {"weight": torch.ones(1), "accuracy": 0.5 + run},
    ],
    ids=["tensor", "array", "number"],
)
def test_what_torch_saves_is_compared(checkpoint, difference_of, marked_line):
    def save(run):
        torch.save(checkpoint(run), io.BytesIO())  # here

    event = difference_of(save).event
    assert (event.operator, event.site.line) == ("torch.save", marked_line())
    assert difference_of(lambda run: save(0)) is None


def test_what_safetensors_saves_is_compared(difference_of, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")

    def save(run):
        safetensors.save_file({"weight": pruned(run)}, tmp_path / "saved")

    assert difference_of(save).event.operator == "safetensors.save"
    assert safetensors.load_file(tmp_path / "saved")["weight"].tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize(
    "changed", [pruned, lambda run: torch.arange(4.0).view(2, 2).transpose(0, run)]
)
def test_the_values_that_become_a_list_are_compared(changed, difference_of, marked_line):
    def log(run):
        changed(run).tolist()  # here

    event = difference_of(log).event
    assert (event.operator, event.site.line) == ("Tensor.tolist", marked_line())
    assert difference_of(lambda run: log(0)) is None


def test_lists_and_arrays_still_compile_and_their_methods_pickle(difference_of):
    def shift(values):
        return torch.from_numpy(values.numpy() + 1)

    def run(_):
        shifted = torch.compile(shift, backend="eager", fullgraph=True)(torch.ones(2))
        assert pickle.loads(pickle.dumps(torch.Tensor.tolist))(shifted) == [2, 2]

    assert difference_of(run) is None


@pytest.mark.slow
def test_a_write_in_atexit_shows_even_if_the_model_was_local(check):
    check.write("""
        import atexit, os, torch

        def main():
            model = torch.nn.Linear(2, 2)
            model(torch.ones(2)).sum().backward()
            torch.optim.SGD(model.parameters()).step()
            atexit.register(model.bias.detach().numpy().fill, os.getpid())

        main()
    """)
    text = check("--seed=0", "--weights", "train.py", status=1)
    assert "differ at the exit" in text
