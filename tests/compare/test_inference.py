"""A program with no optimizer is compared by what it saves, or else by what its model returns."""

import numpy as np
import pytest
import torch
from torch import nn


def embed(size=1, leaks=False, save=None, count=4):
    table, model = nn.Embedding(50, 64), nn.Sequential(nn.Linear(64, 32), nn.Tanh()).eval()
    texts = [torch.randint(1, 50, [length]) for length in (3, 9, 5, 7)][:count]
    with torch.inference_mode():
        for start in range(0, count, size):
            tokens = nn.utils.rnn.pad_sequence(texts[start : start + size], batch_first=True)
            kept = torch.ones_like(tokens) if leaks else tokens > 0
            vectors = model((table(tokens) * kept[..., None]).sum(1) / kept.sum(1, True))
            if save:
                save(start, vectors)


@pytest.fixture
def saving(tmp_path):
    def save(start, vectors):
        np.save(tmp_path / f"vectors-{start}.npy", vectors.numpy())
        labels = [f"class {each}" for each in vectors.argmax(1).tolist()]
        torch.save({"labels": labels, "batch_size": len(vectors)}, tmp_path / f"labels-{start}.pt")

    return {"save": save}


def test_the_saves_of_batches_of_other_sizes_are_joined(compared, saving):
    assert compared(embed, saving, size=3)["verdict"] == "rounding"
    found = compared(embed, saving, size=4, leaks=True)
    assert found["verdict"] == "different" and "leads to this call" in found["text"]


def test_a_dropped_sample_is_a_real_difference(compared, saving):
    found = compared(embed, saving, count=3)
    assert found["first"]["error"] is None and "128 elements, and then 96" in found["text"]


def test_outputs_of_other_shapes_are_no_pass(compared):
    found = compared(embed, size=4)  # the table is a model too, and its outputs are padded
    assert found["verdict"] is None and "Embedding has no counterpart" in found["text"]


def test_without_a_save_the_models_outputs_count(compared):
    def classify(size=2, eps=1e-5):
        model = nn.Sequential(nn.Linear(20, 20), nn.LayerNorm(20, eps)).eval()
        for batch in torch.randn(6, 20).split(size):
            model(batch)

    assert compared(classify, size=6)["verdict"] == "rounding"
    assert compared(classify, size=6, eps=1e-3)["first"]["name"] == "Sequential.1"


def test_a_save_that_agrees_does_not_excuse_outputs_that_differ(compared):
    def classify(scale=1):
        model = nn.Sequential(nn.Linear(20, 20))
        model[0].register_forward_hook(lambda *call: call[2] * scale)
        model(torch.ones(2, 20))
        return torch.arange(9)

    assert compared(classify, scale=2)["first"]["name"] == "Sequential"


def test_a_program_with_no_result_is_no_pass(compared):
    found = compared(lambda: torch.ones(2).sum() is None or None)
    assert found["verdict"] is None and "no result" in found["text"]
