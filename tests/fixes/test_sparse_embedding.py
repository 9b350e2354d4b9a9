"""Embeddings with sparse=True, on the simulated XPU. It has sparse kernels from torch 2.6."""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import xpu_compile_enable as xce
from xpu_compile_enable._core import log

pytestmark = pytest.mark.filterwarnings("ignore:xpu-compile-enable. this torch has no sparse")

INDICES = torch.tensor([1, 4, 1, 0, 7, 4, 4])
OFFSETS = torch.tensor([0, 3, 3, 5])
LOOKUPS = {
    "embedding": lambda w, i, o: F.embedding(i, w, sparse=True),
    "embedding, padded": lambda w, i, o: F.embedding(i[None], w, padding_idx=4, sparse=True),
    "embedding, no indices": lambda w, i, o: F.embedding(i[:0], w, sparse=True),
    "bag, mean": lambda w, i, o: F.embedding_bag(i, w, o, mode="mean", sparse=True),
    "bag, padded": lambda w, i, o: F.embedding_bag(i, w, o, padding_idx=4, sparse=True),
    "bag, weighted": lambda w, i, o: F.embedding_bag(
        i, w, o, mode="sum", per_sample_weights=i / 8, sparse=True
    ),
}


def has_sparse_kernels():
    return torch._C._dispatch_has_kernel_for_dispatch_key("aten::_indices", "SparseXPU")


@pytest.fixture
def old_xpu(xpu):
    if has_sparse_kernels():
        pytest.skip("this torch has sparse kernels for XPU")
    return xpu


def gradient(lookup, device):
    weight = torch.linspace(-1, 1, 24).view(8, 3).to(device).requires_grad_()
    lookup(weight, INDICES.to(device), OFFSETS.to(device)).square().sum().backward()
    return weight.grad


class Dlrm(nn.Module):
    """Dense features and embedded ones meet in pairwise dot products."""

    def __init__(self):
        super().__init__()
        self.bottom = nn.Sequential(nn.Linear(5, 4), nn.Tanh())
        self.bags = nn.ModuleList(nn.EmbeddingBag(n, 4, mode="sum", sparse=True) for n in (50, 9))
        self.user = nn.Embedding(20, 4, sparse=True)
        self.top = nn.Linear(16, 1)

    def forward(self, dense, items, users):
        vectors = [self.bottom(dense), self.user(users), *(bag(items) for bag in self.bags)]
        vectors = torch.stack([vector.float() for vector in vectors], dim=1)
        return self.top((vectors @ vectors.mT).flatten(1)).squeeze(1)


def train(model, optimizer_class, device):
    model = copy.deepcopy(model).to(device)
    optimizer = optimizer_class(model.parameters(), lr=0.05)
    scaler = torch.amp.GradScaler(device.type, init_scale=256)
    random = torch.Generator().manual_seed(0)
    for _ in range(4):
        dense = torch.randn(6, 5, generator=random).to(device)
        items = torch.randint(9, (6, 3), generator=random).to(device)
        users = torch.randint(20, (6,), generator=random).to(device)
        with torch.autocast(device.type, torch.float16):
            logits = model(dense, items, users)
        loss = F.binary_cross_entropy_with_logits(logits.float(), (users % 2).float())
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 256  # no step was skipped
    return model


@pytest.mark.parametrize("name", ["embedding", "bag, mean"])
def test_stock_fails(name, old_xpu):
    with pytest.raises(NotImplementedError, match="from the 'SparseXPU' backend"):
        gradient(LOOKUPS[name], old_xpu)


@pytest.mark.parametrize("name", LOOKUPS)
def test_the_gradient_has_the_cpus_values_and_is_dense_only_if_it_must_be(name, xpu):
    xce.enable()
    on_cpu, on_xpu = gradient(LOOKUPS[name], "cpu"), gradient(LOOKUPS[name], xpu)
    assert on_cpu.is_sparse
    assert on_xpu.is_sparse == has_sparse_kernels()
    torch.testing.assert_close(on_xpu.cpu().to_dense(), on_cpu.to_dense())


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adagrad])
def test_dlrm_trains_in_float16_to_the_cpus_sparse_result(optimizer, xpu, deterministic):
    torch.manual_seed(0)
    start = Dlrm()
    expected = train(start, optimizer, torch.device("cpu"))
    xce.enable()
    trained = train(start, optimizer, xpu).cpu()
    assert not torch.equal(trained.user.weight, start.user.weight)
    torch.testing.assert_close(trained.state_dict(), expected.state_dict())
    assert trained.user.sparse and all(bag.sparse for bag in trained.bags)


def test_warns_once_about_memory(old_xpu, monkeypatch):
    monkeypatch.setattr(log, "_given", set())
    xce.enable()
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        for lookup in LOOKUPS.values():
            gradient(lookup, old_xpu)
    assert sum("as large in memory as its table" in str(w.message) for w in given) == 1


@pytest.mark.parametrize(
    ("device", "message"),
    [("xpu", "Use Adam, Adagrad or SGD"), ("cpu", "^SparseAdam does not support dense gradients")],
)
def test_sparse_adam_says_what_to_do_on_xpu_only(device, message, old_xpu):
    xce.enable()
    table = nn.Embedding(8, 3, sparse=device == "xpu", device=device)
    table(INDICES.to(device)).sum().backward()
    with pytest.raises(RuntimeError, match=message):
        torch.optim.SparseAdam(table.parameters()).step()


def test_disable_brings_the_stock_error_back(old_xpu):
    with xce.enabled():
        gradient(LOOKUPS["embedding"], old_xpu)
    with pytest.raises(NotImplementedError, match="SparseXPU"):
        gradient(LOOKUPS["embedding"], old_xpu)


def test_steps_aside_where_the_kernels_exist(xpu):
    xce.enable()
    state = {row.name: row.state for row in xce.status()}["sparse_embedding"]
    assert state == ("not-needed" if has_sparse_kernels() else "active")


@pytest.mark.skipif(torch.__version__[:4] != "2.6.", reason="needs kernels and the patch at once")
def test_kernels_that_arrive_after_the_patch_are_used(xpu, run_python):
    run_python("""
        import torch
        import xpu_compile_enable as xce
        from xpu_compile_enable.testing import simulate_xpu

        simulate_xpu()
        table = torch.nn.Embedding(8, 3, sparse=True, device="xpu")
        table(torch.tensor([1], device="xpu")).sum().backward()
        assert table.weight.grad.is_sparse
        (row,) = [row for row in xce.status() if row.name == "sparse_embedding"]
        assert row.state == "active" and "gradients stay sparse" in row.reason, row
    """)
