"""Arguments that share memory, have odd strides or have a rare type."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support.catalog import due, every_sample, stock_calls
from support.comparing import assert_close, cases, leaf, noise, serves
from torch.utils._pytree import tree_leaves, tree_map_only

from xpu_compile_enable._core.torch_private import find_operator

pytestmark = pytest.mark.filterwarnings("ignore:The reduce argument", "ignore:index_reduce")

# Each takes a target, an index and a source of four elements.
IN_PLACE = {
    "put_": ("put_", lambda x, i, s: x.put_(i, s)),
    "put_ accumulate": ("put_", lambda x, i, s: x.put_(i, s, accumulate=True)),
    "index_reduce_ prod": ("index_reduce", lambda x, i, s: x.index_reduce_(0, i, s, "prod")),
    "index_reduce_ amax": ("index_reduce", lambda x, i, s: x.index_reduce_(0, i, s, "amax")),
    "scatter_reduce_": ("scatter_reduce.two", lambda x, i, s: x.scatter_reduce_(0, i, s, "prod")),
    "scatter_ multiply": ("scatter.reduce", lambda x, i, s: x.scatter_(0, i, s, reduce="multiply")),
    "scatter_": ("scatter.src", lambda x, i, s: x.scatter_(0, i, s)),
    "scatter_add_": ("scatter_add", lambda x, i, s: x.scatter_add_(0, i, s)),
    "index_add_": ("index_add", lambda x, i, s: x.index_add_(0, i, s, alpha=2)),
}
ONLY_FOR_SPEED = {"scatter.src", "scatter_add", "index_add"}

# The target and the source, as views of eight elements. Stock notices only overlaps with no gaps.
REFUSED = {
    "the same tensor": lambda x: (x[:4],) * 2,
    "the same elements": lambda x: (x[:4], x[:4]),
    "some elements": lambda x: (x[:4], x[3:7]),
}
ACCEPTED = {
    "side by side": lambda x: (x[:4], x[4:]),
    "a target with gaps": lambda x: (x[::2], x[:4]),
    "a source with gaps": lambda x: (x[:4], x[::2]),
    "an expanded source": lambda x: (x[:4], x[1:2].expand(4)),
    "another storage": lambda x: (x[:4], torch.from_dlpack(x)[1:5]),
}


@pytest.fixture
def writer(ours_on_a_gpu):
    leaves_it_to_torch = ours_on_a_gpu.route != "triton" or torch.__version__ < "2.9"
    if leaves_it_to_torch and ONLY_FOR_SPEED.intersection(ours_on_a_gpu.operators):
        pytest.skip("torch's own fallback serves")
    return ours_on_a_gpu


def memory_and_index(device):
    return torch.arange(2.0, 10, device=device), torch.tensor([1, 2, 3, 1], device=device)


@pytest.mark.parametrize("views", REFUSED.values(), ids=REFUSED)
@pytest.mark.parametrize("function", cases(IN_PLACE))
def test_an_overlap_that_stock_refuses_is_refused(writer, function, views):
    def assert_refused(device):
        memory, index = memory_and_index(device)
        target, source = views(memory)
        with pytest.raises(RuntimeError, match="refer to a single memory location"):
            function(target, index, source)
        assert memory.tolist() == list(range(2, 10))
        function(target, index, source.clone())  # so the overlap was the cause

    assert_refused("cpu")
    with writer.running():
        assert_refused(writer.device)


@pytest.mark.parametrize("views", ACCEPTED.values(), ids=ACCEPTED)
@pytest.mark.parametrize("function", cases(IN_PLACE))
def test_any_other_overlap_gives_the_result_of_copying_first(writer, function, views):
    expected, index = memory_and_index("cpu")
    target, source = views(expected)
    function(target, index, source.clone())

    actual, index = memory_and_index(writer.device)
    target, source = views(actual)
    with writer.running():
        function(target, index, source)
    assert actual.tolist() == expected.tolist()


@serves("put_")
def test_an_index_that_overlaps_its_target_is_refused(gpu):
    memory = torch.zeros(6, dtype=torch.int64, device=gpu.device)
    with gpu.running():
        memory[:4].put_(memory[4:], memory[4:])
        with pytest.raises(RuntimeError, match="refer to a single memory location"):
            memory[:4].put_(memory[3:5], memory[4:])


INTO_OUT = {
    "index_reduce": ("index_reduce", lambda x, i, **o: torch.index_reduce(x, 0, i, x, "prod", **o)),
    "scatter_reduce": (
        "scatter_reduce.two",
        lambda x, i, **o: torch.scatter_reduce(x, 0, i, x, "prod", **o),
    ),
    "scatter_add": ("scatter_add", lambda x, i, **o: torch.scatter_add(x, 0, i, x, **o)),
    "histc": ("histc", lambda x, i, **o: torch.histc(x, 4, **o)),
}


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("function", cases(INTO_OUT))
def test_an_out_tensor_may_overlap_the_inputs(writer, function, start):
    memory, index = memory_and_index("cpu")
    expected = function(memory[:4], index)
    memory, index = memory_and_index(writer.device)
    with writer.running():
        function(memory[:4], index, out=memory[start : start + 4])
    assert memory[start : start + 4].tolist() == expected.tolist()


@serves("put_")
@settings(max_examples=100)
@given(data=st.data(), shape=st.lists(st.integers(1, 3), min_size=2, max_size=4))
def test_put_keeps_the_value_that_the_cpu_keeps_whatever_the_strides(gpu, data, shape):
    strides = st.lists(st.sampled_from([0, 1, 2, 3, 9]), min_size=len(shape), max_size=len(shape))
    index_strides, source_strides = data.draw(strides), data.draw(strides)
    places = torch.randint(4, (80,), generator=torch.Generator().manual_seed(0))

    def put(device):
        index = places.to(device).as_strided(shape, index_strides)
        source = torch.arange(1.0, 81, device=device).as_strided(shape, source_strides)
        return torch.zeros(4, device=device).put_(index, source).tolist()

    expected = put("cpu")
    with gpu.running():
        assert put(gpu.device) == expected


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64])
@pytest.mark.parametrize(
    "function", cases({name: IN_PLACE[name] for name in ("scatter_reduce_", "scatter_ multiply")})
)
def test_products_of_unsigned_integers_wrap_around(gpu, function, dtype):
    def multiplied(device):
        target, source = torch.tensor([1, 3, 5, 7]), torch.tensor([40_000, -1, 2, 60_001])
        arguments = target.to(dtype), memory_and_index("cpu")[1], source.to(dtype)
        return function(*(argument.to(device) for argument in arguments)).tolist()

    modulus = 2 ** (8 * dtype.itemsize)
    with gpu.running():
        assert multiplied(gpu.device) == [1, 3 * 40_000 * 60_001 % modulus, modulus - 5, 14]


@serves("scatter.reduce")
@pytest.mark.skipif(torch.__version__ < "2.11", reason="torch's own fallback serves")
def test_sums_of_unsigned_integers_wrap_around(xpu, gpu):
    target, source = (torch.tensor(x, dtype=torch.uint16).to(xpu) for x in ([1, 2], [65_535, 9]))
    with gpu.running():
        target.scatter_(0, torch.tensor([1, 1], device=xpu), source, reduce="add")
    assert target.tolist() == [1, 10]


@serves("avg_pool3d_backward")
def test_average_pooling_of_integers_has_the_backward_of_the_cpu(gpu):
    def backward(device):
        grad, input = (torch.tensor([[[x]]], device=device) for x in ([2, 5], [0, 0, 0]))
        options = [1, 1, 2], [1], [0], False, True, None
        return torch.ops.aten.avg_pool3d_backward(grad, input, *options).flatten().tolist()

    with gpu.running():
        assert backward(gpu.device) == [1, 3, 2]


@serves("_ctc_loss_backward")
@pytest.mark.parametrize(
    "view",
    [lambda t: t[1:11:2], lambda t: t[::3], lambda t: t.view(5, 3)[:, 1], lambda t: t[2].expand(5)],
    ids=["every other", "every third", "a column", "expanded"],
)
def test_strided_ctc_targets_get_the_gradient_of_the_loss_that_was_returned(ours, view):
    labels = torch.tensor([1, 4, 2, 4, 3, 3, 1, 2, 2, 4, 1, 3, 2, 1, 4])

    def loss(scores, labels):
        return F.ctc_loss(scores.log_softmax(2), view(labels), [6, 6, 5], [1, 2, 2])

    ours.assert_matches_stock(loss, leaf(noise(6, 3, 5)), labels)


@serves("_ctc_loss_backward")
def test_a_ctc_forward_that_saw_a_copy_of_strided_targets_gets_its_gradient(ours):
    """Before torch 2.6, XPU runs the forward on the CPU, and the copy there has no stride."""
    aten, lengths = torch.ops.aten, ([6, 6], [1, 2])

    def gradient(device, contiguous):
        log_probs = noise(6, 2, 5).log_softmax(2).to(device)
        targets = torch.tensor([1, 4, 2, 4, 3, 4], device=device)[::2]
        loss, log_alpha = aten._ctc_loss(log_probs, targets.contiguous(), *lengths)
        saved = targets.contiguous() if contiguous else targets
        grad = torch.ones_like(loss)
        return aten._ctc_loss_backward(grad, log_probs, saved, *lengths, loss, log_alpha, 0)

    expected = gradient("cpu", contiguous=True)
    with ours.running():
        assert_close(gradient(ours.device, contiguous=False), expected)


def with_gaps(tensor):
    """The same values, with the dimensions reversed in memory, gaps between them, and an offset."""
    backwards = list(reversed(range(tensor.dim())))
    transposed = tensor.permute(backwards)
    return torch.stack([torch.zeros_like(transposed), transposed], -1)[..., 1].permute(backwards)


@every_sample
def test_every_operator_follows_the_strides_of_every_argument(ours_on_a_gpu, family, sample):
    ours = ours_on_a_gpu
    names = due(family, sample, ours.device, ours.route)
    for row, form, *arguments in stock_calls(family, sample):
        # nll_loss hands its arguments to the stock kernel, which wants some to be contiguous.
        if (name := row.name.partition("::")[2]) not in names or "nll_loss" in name:
            continue
        results = []
        for lay_out in (torch.clone, with_gaps):
            moved = tree_map_only(torch.Tensor, lambda t: t.detach().to(ours.device), arguments)
            args, kwargs = tree_map_only(torch.Tensor, lay_out, moved)
            with ours.serving(name).running():
                results.append(tree_leaves(find_operator(form.name)(*args, **kwargs)))
        for expected, actual in zip(*results):
            if expected is not None:
                assert_close(actual, expected.cpu())
