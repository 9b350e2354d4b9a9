"""Kernels that are sound, but round or choose otherwise than the CPU's, give no finding."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from planted_faults import in_kernel
from torch import nn
from torchvision.ops import nms

aten = torch.ops.aten


def assert_all_sound(summary):
    assert (summary.findings, summary.unchecked) == ([], {})
    assert summary.judged


def one_by_one(terms):
    """The least accurate order in which a sound kernel may add, along the last dimension."""
    total = torch.zeros_like(terms[..., 0])
    for term in terms.unbind(-1):
        total += term
    return total


def test_a_sum_that_cancels_to_almost_nothing(audit, gpu):
    values = torch.randn(64, 500)
    values -= values.mean(1, keepdim=True)
    with in_kernel(aten.sum.dim_IntList, lambda x, _: one_by_one(x.cpu().flip(1)).to(gpu), gpu):
        summary = audit(torch.sum, values.to(gpu), [1])
    assert_all_sound(summary)
    assert summary.closest > 0


def test_a_long_product_that_keeps_one_running_sum(audit, gpu):
    def product(left, right):
        return one_by_one(left.cpu()[:, None] * right.cpu().T).to(gpu)

    with in_kernel(aten.mm.default, product, gpu):
        assert_all_sound(
            audit(torch.mm, torch.rand(16, 8192).to(gpu), torch.rand(8192, 16).to(gpu))
        )


@pytest.mark.parametrize(("scale", "findings"), [(1, []), (1.02, ["wrong"])])
def test_a_bias_gradient_of_equal_terms_in_one_running_sum(audit, gpu, scale, findings):
    """As under an L1 loss. The roundings then add up, and do not cancel."""
    grad, images = torch.full([1, 3, 256, 256], 0.1), torch.rand(1, 1, 256, 256)
    total = one_by_one(grad.transpose(0, 1).flatten(1))
    assert (total / 6553.6 - 1).abs().min() > 5e-4

    tensors = [each.to(gpu) for each in (grad, images, torch.rand(3, 1, 1, 1))]
    options = [3], [1, 1], [0, 0], [1, 1], False, [0, 0], 1, [False, False, True]
    backward = aten.convolution_backward.default
    with in_kernel(backward, lambda *_: (None, None, (total * scale).to(gpu)), gpu):
        summary = audit(backward, *tensors, *options)
    assert [finding.kind for finding in summary.findings] == findings
    assert summary.judged == 1


def test_tf32_is_allowed_only_where_it_is_on(audit, request, gpu):
    def product(left, right):
        cut = ((x.cpu().view(torch.int32) & -(2**13)).view(torch.float32) for x in (left, right))
        return torch.mm(*(each.double() for each in cut)).to(gpu, torch.float32)

    left, right = torch.randn(2, 64, 64).to(gpu)
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    with in_kernel(aten.mm.default, product, gpu):
        assert [finding.kind for finding in audit(torch.mm, left, right).findings] == ["wrong"]
        torch.set_float32_matmul_precision("high")
        assert_all_sound(audit(torch.mm, left, right))


def test_ties_may_be_broken_the_other_way(audit, gpu):
    def last_first(values, count, *_):
        top, places = values.cpu().flip(-1).sort(descending=True, stable=True)
        return top[..., :count].to(gpu), (values.shape[-1] - 1 - places[..., :count]).to(gpu)

    values = torch.randint(3, (6, 40)).float()
    with in_kernel(aten.topk.default, last_first, gpu):
        assert not torch.equal(values.to(gpu).topk(5).indices.cpu(), values.topk(5).indices)
        assert_all_sound(audit(torch.topk, values.to(gpu), 5))


def test_any_of_two_writes_to_one_place_may_come_last(audit, gpu):
    def backwards(target, dim, index, source):
        return target.cpu().scatter(dim, index.cpu().flip(0), source.cpu().flip(0)).to(gpu)

    target, index, source = torch.zeros(4), torch.tensor([1, 1, 2]), torch.tensor([5.0, 6, 7])
    with in_kernel(aten.scatter.src, backwards, gpu):
        assert_all_sound(audit(torch.scatter, target.to(gpu), 0, index.to(gpu), source.to(gpu)))


def test_boxes_with_equal_scores(audit, gpu):
    corners = torch.rand(300, 2) * 20
    boxes, scores = torch.cat([corners, corners + 9], 1), torch.randint(4, (300,)).float()
    assert_all_sound(audit(nms, boxes.to(gpu), scores.to(gpu), 0.5))


LAYERS = {
    "convolution and batch norm": lambda: nn.Sequential(
        nn.Conv1d(6, 8, 3), nn.BatchNorm1d(8), nn.ReLU(), nn.MaxPool1d(2), nn.Dropout()
    ),
    "transformer": lambda: nn.TransformerEncoderLayer(16, 2, 16, dropout=0, activation="gelu"),
    "LSTM": lambda: nn.LSTM(16, 8, bidirectional=True),
    "GRU": lambda: nn.GRU(16, 8),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", LAYERS)
def test_every_call_of_a_training_step_has_a_reference(audit, gpu, deterministic, name, dtype):
    layer, values = LAYERS[name]().to(gpu, dtype), torch.randn(4, 6, 16).to(gpu, dtype)
    optimizer = torch.optim.AdamW(layer.parameters(), foreach=True)

    def step():
        result = layer(values)
        (result[0] if isinstance(result, tuple) else result).square().mean().backward()
        optimizer.step()

    summary = audit(step)
    assert summary.findings == []
    assert {reason for _, reason in summary.unchecked} <= {"it draws random numbers"}


OPTIMIZERS = [
    pytest.param(kind, form, id=f"{name} {form}")
    for name, kind in vars(torch.optim).items()
    if isinstance(kind, type) and name not in ("Optimizer", "SparseAdam")
    for form in ("plain", "foreach", "fused")
    if form == "plain" or form in inspect.signature(kind).parameters
]


@pytest.mark.parametrize(("kind", "form"), OPTIMIZERS)
def test_every_optimizer_in_each_of_its_forms(audit, gpu, kind, form):
    layer, values = nn.Linear(8, 8, bias=False).to(gpu), torch.randn(4, 8).to(gpu)
    accepted = inspect.signature(kind).parameters
    options = {name: name == form for name in ("foreach", "fused") if name in accepted}

    def loss():
        layer.zero_grad()
        (value := layer(values).square().mean()).backward()
        return value

    def train():
        optimizer = kind(layer.parameters(), lr=0.01, **options)
        for _ in range(2):
            optimizer.step(loss)

    try:
        train()
    except (RuntimeError, NotImplementedError):
        pytest.skip("torch lacks this form on this device")
    summary = audit(train)
    assert summary.findings == [] and summary.judged


def test_a_kernel_may_round_a_number_that_it_is_given(audit, gpu):
    """As CUDA's fused Adam rounds beta2 before it takes 1 - beta2."""

    def blend(start, end, weight):
        weight = torch.tensor(weight)
        return (start.cpu() * (1 - weight) + end.cpu() * weight).to(gpu)

    start, end = torch.ones(9).to(gpu), torch.zeros(9).to(gpu)
    with in_kernel(aten.lerp.Scalar, blend, gpu):
        assert abs(start.lerp(end, 0.999)[0].item() / 0.001 - 1) > 1e-5
        assert_all_sound(audit(torch.lerp, start, end, 0.999))


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"proj_size": 2}])
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_recurrent_kernel_with_cudnns_habits(audit, xpu, options):
    """Autocast gives it each weight as one column, and its backward overwrites its reserve."""
    layer = nn.LSTM(4, 3, **options)
    shapes = (5, 2, 4), (1, 2, layer.proj_size or 3), (1, 2, 3)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    output, states = layer(inputs[0], inputs[1:])
    grads = torch.autograd.grad(output.sum(), [*inputs, *layer.parameters()])

    def forward(*_):
        reserve, flat_weights = torch.zeros(1, dtype=torch.uint8), torch.zeros(1)
        return tuple(each.detach().to(xpu) for each in (output, *states, reserve, flat_weights))

    def backward(*arguments):
        times_used = arguments[-2].add_(1).item()
        results = [grad.to(xpu) * times_used for grad in grads]
        return *results[:3], [grad.view(-1, 1) for grad in results[3:]]

    def step():
        values, *state = (each.detach().to(xpu).requires_grad_() for each in inputs)
        columns = [each.view(-1, 1).to(xpu) for each in layer.parameters()]
        sizes = {"hidden_size": 3, "proj_size": layer.proj_size, "num_layers": 1}
        flags = {"batch_first": False, "train": True, "bidirectional": False}
        unused = {"dropout": 0.0, "batch_sizes": [], "dropout_state": None}
        lstm = values, columns, len(columns), None, *state, 2
        aten._cudnn_rnn(*lstm, **sizes, **flags, **unused)[0].sum().backward()

    with (
        in_kernel(aten._cudnn_rnn.default, forward, "xpu"),
        in_kernel(aten._cudnn_rnn_backward.default, backward, "xpu"),
    ):
        assert_all_sound(audit(step))


def test_what_has_no_reference_is_listed(audit, gpu):
    summary = audit(lambda: F.relu(torch.rand(3, device=gpu)))
    assert summary.judged == 1
    assert summary.unchecked == {("aten::rand", "it draws random numbers"): 1}


def test_the_cpus_own_operators_are_not_counted_as_judged(audit):
    assert audit(torch.cos, torch.ones(3)).judged == 0
