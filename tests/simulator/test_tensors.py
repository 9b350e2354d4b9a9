"""Tensors on the simulated XPU behave as they do on a GPU."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F

from xpu_compile_enable.testing import simulate_xpu


def test_a_second_call_changes_nothing(xpu):
    generator = torch.xpu.default_generators[0]
    torch.rand(1, device=xpu)
    state = generator.get_state()
    assert simulate_xpu() is None
    assert torch.equal(torch.xpu.get_rng_state(), state)


def test_moving_a_tensor_copies_it(xpu):
    source = torch.arange(4.0)
    moved = source.to(xpu).add_(1)
    assert moved.device == moved.untyped_storage().device == torch.device("xpu:0")
    assert torch._C._dispatch_keys(moved).has(torch._C.DispatchKey.XPU)
    assert (source.tolist(), moved.tolist()) == ([0, 1, 2, 3], [1, 2, 3, 4])


def test_views_follow_their_base_through_a_resize(xpu):
    base = torch.zeros(4, device=xpu)
    view = base[1:3]
    base.resize_(1000)
    view.fill_(7)
    assert base[:4].tolist() == [0, 7, 7, 0]


@pytest.mark.parametrize("kept_bytes", [0, 8])
def test_a_shrunk_storage_is_an_error_until_it_grows_again(xpu, kept_bytes):
    values, other = torch.ones(1000, device=xpu), torch.ones(1000, device=xpu)
    values.untyped_storage().resize_(kept_bytes)
    for use in (values.sum, values.cpu, lambda: torch.add(other, other, out=values)):
        with pytest.raises(RuntimeError, match="was freed or shrunk"):
            use()
    assert torch.zeros_like(values).sum() == 0
    values.untyped_storage().resize_(4000)
    assert values.fill_(2).sum() == 2000
    values.untyped_storage().resize_(kept_bytes)
    assert values.set_(other).sum() == 1000


def test_out_arguments_are_resized_and_returned(xpu):
    out = torch.empty(0, device=xpu)
    assert torch.mm(torch.ones(2, 3, device=xpu), torch.ones(3, 1, device=xpu), out=out) is out
    assert out.tolist() == [[3], [3]]


def test_lazy_conjugation_and_negation_are_honoured(xpu):
    matrix = torch.randn(2, 2, dtype=torch.cfloat)
    moved = matrix.to(xpu)
    torch.testing.assert_close((moved.conj() @ moved).cpu(), matrix.conj() @ matrix)
    torch.testing.assert_close(moved.conj().imag.cpu(), -matrix.imag)


@pytest.mark.parametrize(
    "mix",
    [
        lambda x: x + torch.ones(2),
        lambda x: torch.cat([x, torch.ones(2)]),
        lambda x: torch.zeros(()).add_(x[0]),
        lambda x: torch.ones(2)[x.long()],
    ],
    ids=["operand", "list", "written scalar", "index"],
)
def test_mixing_devices_is_an_error(xpu, mix):
    with pytest.raises(RuntimeError, match="same device"):
        mix(torch.ones(2, device=xpu))


def test_cpu_scalars_and_indices_are_welcome(xpu):
    values = torch.arange(3.0, device=xpu) * torch.tensor(2.0)
    values[torch.tensor([0])] = 9
    assert values[torch.tensor([2, 0])].tolist() == [4, 9]


def test_there_is_no_second_device(xpu):
    with pytest.raises(RuntimeError, match="has one device"):
        torch.zeros(1, device="xpu:1")
    with pytest.raises(RuntimeError, match="has one device"):
        torch.xpu.set_device(1)


def _saved_and_loaded(tensors):
    file = io.BytesIO()
    torch.save(tensors, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, _saved_and_loaded])
def test_copies_keep_their_device_and_aliasing(xpu, duplicate):
    original = torch.arange(3.0, device=xpu)
    base, view = duplicate([original, original[1:]])
    view.zero_()
    assert base.is_xpu
    assert (original.tolist(), base.tolist()) == ([0, 1, 2], [0, 0, 0])


def test_inference_mode(xpu):
    normal = torch.ones(4, device=xpu)
    with torch.inference_mode():
        view, fresh = normal.view(2, 2), normal * 2
    assert (view.is_inference(), fresh.is_inference()) == (False, True)
    assert (fresh + normal).tolist() == [3] * 4


OPERATIONS = {
    "embedding_bag": lambda x, i: F.embedding_bag(
        i, x, i.new_tensor([0, 1]), mode="sum", per_sample_weights=x[0]
    ),
    "stable sort": lambda x, i: x.sort(stable=True).values,
    "searchsorted": lambda x, i: x * torch.searchsorted(i.sort().values, i),
    "nonzero": lambda x, i: x[i.nonzero()],
    "repeat_interleave": lambda x, i: x.repeat_interleave(i, dim=0),
    "index_put": lambda x, i: x.index_put((i,), x, accumulate=True),
    "bmm": lambda x, i: torch.bmm(x[None], x[None]),
    "attention": lambda x, i: F.scaled_dot_product_attention(*[x[None, None]] * 3, is_causal=True),
    "masked attention": lambda x, i: F.scaled_dot_product_attention(
        *[x[None, None]] * 3, attn_mask=i[None] > 0, scale=0.3
    ),
    "convolution": lambda x, i: F.conv2d(x[None, None], x[None, None, :2, :2]),
    "transposed convolution": lambda x, i: F.conv_transpose2d(x[None, None], x[None, None]),
    "layer_norm": lambda x, i: F.layer_norm(x, [4], x[0], x[1]),
    "group_norm": lambda x, i: F.group_norm(x[None], 2, x[0], x[1]),
    "batch_norm": lambda x, i: F.batch_norm(x, None, None, x[0], x[1], training=True),
    "smooth_l1_loss": lambda x, i: F.smooth_l1_loss(x, x.t()),
    "grid_sample": lambda x, i: F.grid_sample(
        x[None, None], x.view(1, 2, 4, 2), align_corners=False
    ),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_results_and_gradients_match_the_cpu(xpu, name):
    values = torch.randn(4, 4, dtype=torch.float64)

    def run(device):
        x = values.to(device, copy=True).requires_grad_()
        result = OPERATIONS[name](x, torch.tensor([2, 0, 2, 1], device=device))
        assert result.device == x.device
        return result, torch.autograd.grad(result.sin().sum(), x)

    torch.testing.assert_close(run(xpu), run("cpu"), check_device=False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_kernels_exist_where_the_cpu_has_none(xpu, dtype):
    points = torch.randn(3, 2).to(dtype)
    expected = torch.pdist(points.float()).to(dtype)
    torch.testing.assert_close(torch.pdist(points.to(xpu)).cpu(), expected)


@pytest.mark.parametrize("softmax", [torch.softmax, torch.log_softmax])
def test_softmax_from_float16_to_float32(xpu, softmax):
    logits = torch.randn(2, 5).half()

    def run(device):
        x = logits.to(device, copy=True).requires_grad_()
        result = softmax(x, 1, dtype=torch.float32)
        return result, torch.autograd.grad(result[0, 0], x)

    torch.testing.assert_close(run(xpu), run("cpu"), check_device=False)


def test_a_kernel_above_the_backend_sees_each_call_once(xpu):
    operator, seen = torch.ops.aten.upsample_nearest1d.default, []

    def spy(keys, x, *args):
        seen.append(x.device.type)
        return operator.redispatch(keys.remove(torch._C.DispatchKey.BackendSelect), x, *args)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("upsample_nearest1d", spy, "BackendSelect", with_keyset=True)
        result = operator(torch.ones(1, 1, 1, device=xpu), [2])
    assert (seen, result.tolist()) == (["xpu"], [[[1, 1]]])


def test_cpu_autocast_does_not_reach_the_device(xpu):
    image = torch.randn(1, 2, 4, 4, device=xpu)
    expected = F.conv2d(image, image)
    with torch.autocast("cpu"):
        assert torch.equal(F.conv2d(image, image), expected)
