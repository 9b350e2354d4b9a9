"""Sound code passes, and gives the same bits with the recorder as without."""

import gc
import time
import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torchvision import tv_tensors

import xpu_compile_enable as xce
from xpu_compile_enable.recording import journal
from xpu_compile_enable.testing import assert_repeatable


def train(device, forward=lambda model, images: model(images), optimizer=torch.optim.AdamW):
    torch.manual_seed(0)
    layers = (
        nn.Conv2d(3, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.Dropout(),
        nn.Flatten(),
    )
    model = nn.Sequential(*layers, nn.Linear(4 * 36, 5)).to(device)
    optimizer = optimizer(model.parameters(), lr=0.1)
    for _ in range(2):
        images = torch.randn(4, 3, 8, 8).to(device).requires_grad_()
        nn.functional.cross_entropy(
            forward(model, images), torch.arange(4, device=device)
        ).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    with torch.inference_mode():
        return [model.eval()(images), *model.state_dict().values()]


def with_autocast(device):
    def forward(model, images):
        with torch.autocast(device, torch.bfloat16):
            return model(images).float()

    return train(device, forward)


def with_checkpoints(device):
    torch.utils.checkpoint.DefaultDeviceType.set_device_type(device)  # torch 2.4 needs it
    try:
        return [
            train(device, lambda *args, way=way: checkpoint(*args, use_reentrant=way))
            for way in (False, True)
        ]
    finally:
        torch.utils.checkpoint.DefaultDeviceType.set_device_type("cuda")


def on_two_devices(device):
    """Autograd would give each device a thread."""
    values = torch.ones(50, requires_grad=True)
    branches = [values.to(where).sin().cos().exp().cpu() for where in ("cpu", device)]
    return torch.autograd.grad(sum(branches).sum(), values)


def with_scratch_results(device):
    torch.manual_seed(0)
    values = torch.randn(2, 4, 9, 16, device=device, requires_grad=True)
    bags = torch.tensor([[0, 1], [2, 0]], device=device)
    results = [
        nn.functional.scaled_dot_product_attention(values, values, values),
        nn.functional.embedding_bag(bags, values[0, 0]),
        nn.functional.logsigmoid(values),
    ]
    recurrent = nn.LSTM(16, 3)
    recurrent(torch.randn(9, 2, 16))[0].sum().backward()
    return recurrent.weight_hh_l0.grad, torch.autograd.grad(
        sum(result.square().sum() for result in results), values
    )


def with_formulas_that_a_mode_changes(device):
    torch.manual_seed(0)
    values = torch.randn(50, 7, device=device, requires_grad=True)
    results = values.prod(1), values[0].prod(), values.masked_fill(values > 0, values[0, 0])
    return [torch.autograd.grad(each, values, torch.randn_like(each)) for each in results]


def with_ctc_lengths_on_the_cpu(device):
    xce.enable(devices=device, route="torch")
    torch.manual_seed(0)
    scores = torch.randn(7, 2, 4, device=device, requires_grad=True)
    targets, lengths = torch.tensor([[1, 2], [3, 3]], device=device), torch.tensor([[7, 6], [1, 2]])
    loss = nn.CTCLoss()(scores.log_softmax(2), targets, *lengths)
    return loss, torch.autograd.grad(loss, scores)


def with_lazy_values(_):
    torch.manual_seed(0)
    values = torch.randn(3, 3, dtype=torch.complex64)
    real = torch.randn(3, requires_grad=True)
    return torch.linalg.pinv(values), torch.autograd.grad(real.sgn().sum(), real)


def with_sparse_gradients(_):
    torch.manual_seed(0)
    table = nn.Embedding(9, 3, sparse=True)
    table(torch.tensor([1, 1, 4])).sum().backward()
    torch.optim.SparseAdam(table.parameters()).step()
    return table.weight


def with_a_subclass(device):
    return tv_tensors.Image(torch.ones(3, 4, 4, device=device)).flip(1) * 2


@pytest.mark.parametrize(
    "run",
    [
        train,
        with_autocast,
        with_checkpoints,
        on_two_devices,
        with_scratch_results,
        with_formulas_that_a_mode_changes,
        with_ctc_lengths_on_the_cpu,
        with_lazy_values,
        with_sparse_gradients,
        with_a_subclass,
    ],
)
def test_it_passes_and_keeps_its_bits(run, device, deterministic, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    monkeypatch.setattr(torch.utils.deterministic, "fill_uninitialized_memory", False)
    plain, recorded = run(device), []
    assert_repeatable(lambda: recorded.append(run(device)))
    torch.testing.assert_close(recorded, [plain, plain], rtol=0, atol=0)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
@pytest.mark.parametrize("kind", ["module", "function"])
def test_a_traced_convolution_stays_one(kind, record_of):
    layer, traced = nn.Conv2d(3, 4, 3).requires_grad_(False), []
    model = layer if kind == "module" else lambda images: layer(images)
    example, images = torch.rand(2, 1, 3, 8, 8)
    record_of(lambda: traced.append(torch.jit.trace(model, example)))
    assert torch.equal(traced[0](images), layer(images))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
def test_a_trace_with_a_constant_can_be_checked_and_printed(record_of):
    def trace():
        graph = str(torch.jit.trace(lambda x: x * 7 + 0.1, torch.ones(2)).graph)
        assert "value={7}" in graph and "value={0.1}" in graph

    record_of(trace)


def test_uninitialised_memory_does_not_count(device, difference_of):
    def run(litter):
        def leave_litter():
            with torch.utils._python_dispatch._disable_current_modes():
                return [torch.full((64,), 1.0 + litter, device=device) for _ in range(50)] and None

        for allocate in (
            lambda: torch.empty(64, device=device),
            lambda: torch.ones(1, device=device).new_empty(64),
            lambda: torch.ones(1, device=device).resize_(64),
            lambda: torch.Tensor(64).to(device),
        ):
            leave_litter()
            buffer = allocate()
            buffer[torch.tensor([3], device=device)] = 1
            buffer.clone()
        torch.from_numpy(np.full(4, litter)).fill_(1).sum()

    assert difference_of(run) is None


def test_resizing_keeps_the_old_values(record_of):
    values = torch.arange(4.0)
    record_of(lambda: (values + 1, values.resize_(2), values.resize_(9)))
    assert values[:4].tolist() == [0, 1, 2, 3]


@pytest.mark.filterwarnings("ignore:.*(worker|pin_memory)")
def test_the_order_in_which_workers_feed_the_gpu_does_not_count(gpu, difference_of):
    class Samples(torch.utils.data.Dataset):
        def __init__(self, slow):
            self.slow = slow

        def __len__(self):
            return 4

        def __getitem__(self, index):
            time.sleep(0.05 * (index % 2 == self.slow))
            return torch.rand(3)

    def run(slow):
        torch.manual_seed(0)
        for pinned in (False, True):
            loader = torch.utils.data.DataLoader(Samples(slow), num_workers=2, pin_memory=pinned)
            for batch in loader:
                batch.to(gpu, non_blocking=True).sum()

    assert difference_of(run) is None


def test_a_copy_from_the_gpu_is_not_read_before_it_ends(gpu, record_of):
    events = record_of(lambda: torch.ones(9, device=gpu).to("cpu", non_blocking=True)).events(
        "main"
    )
    assert [len(event.outputs) for event in events] == [1, 0]


def test_memory_does_not_grow_and_no_tensor_is_kept(device, record_of, monkeypatch):
    monkeypatch.setattr(journal, "_BATCH", 100)
    sizes = []

    def run():
        for _ in range(3):
            for _ in range(300):
                last = weakref.ref((torch.ones(3, device=device) * 2).untyped_storage())
            gc.collect()
            assert last() is None
            sizes.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    try:
        record_of(run)
    finally:
        tracemalloc.stop()
    assert sizes[2] - sizes[1] < 30_000  # keeping 600 events would take ten times that


def test_the_gpu_is_not_waited_for(gpu, record_of):
    if gpu != "cuda":
        pytest.skip("only CUDA can forbid waiting")
    model, images = nn.Linear(8, 8).cuda(), torch.ones(4, 8, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)

    def train():
        # The first steps wait, to fetch the starting weights and to set the fingerprints up.
        for mode in ("default", "default", "error"):
            torch.cuda.set_sync_debug_mode(mode)
            try:
                nn.functional.dropout(model(images)).sum().backward()
                optimizer.step()
            finally:
                torch.cuda.set_sync_debug_mode("default")

    assert record_of(train).steps == 3


def test_work_on_another_stream_of_the_gpu_passes(gpu):
    if gpu != "cuda":
        pytest.skip("the simulated XPU runs nothing side by side")

    def run():
        with torch.cuda.stream(torch.cuda.Stream()):
            values = torch.ones(4096, 4096, device="cuda")
            for _ in range(20):
                values = (values @ values).clamp(max=2)

    assert_repeatable(run)
