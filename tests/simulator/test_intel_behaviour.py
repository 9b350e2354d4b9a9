"""The simulator has the gaps and the non-determinism of Intel's backend."""

import pytest
import torch
import torchvision  # noqa: F401 (defines its operators)

aten, vision = torch.ops.aten, torch.ops.torchvision


def since(version):
    return pytest.mark.skipif(torch.__version__ < version, reason=f"Intel added it in {version}")


def before(version):
    return pytest.mark.skipif(torch.__version__ >= version, reason=f"Intel added it in {version}")


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


BOX = torch.tensor([[0.0, 0, 0, 5, 5]])
IMAGE, VOLUME = noise(1, 4, 8, 8), noise(1, 2, 4, 4, 4)
INDEX = torch.arange(256).view(1, 4, 8, 8) % 64
POOLED, CHANNELS = noise(1, 4, 4, 4), torch.arange(64, dtype=torch.int32).view(1, 4, 4, 4)
RESIZED = (IMAGE, [8, 8], [1, 4, 6, 6], False)

ROI_ALIGN_BACKWARD = (vision._roi_align_backward, POOLED, BOX, 1.0, 4, 4, 1, 4, 8, 8, 2, False)
LOSS = (aten.nll_loss2d_forward, IMAGE, INDEX[:, 0] % 4, None)

ALERTING = [
    pytest.param("roi_align_backward_kernel_xpu", ROI_ALIGN_BACKWARD, marks=since("2.6")),
    pytest.param(
        "ps_roi_align_backward_kernel_xpu",
        (vision._ps_roi_align_backward, POOLED, BOX, CHANNELS, 1.0, 4, 4, 2, 1, 64, 8, 8),
        marks=since("2.7"),
    ),
    pytest.param(
        "compute_grad_input",
        (vision._deform_conv2d_backward, IMAGE, IMAGE, noise(4, 4, 1, 1), noise(1, 2, 8, 8))
        + (noise(1, 1, 8, 8), noise(4), 1, 1, 0, 0, 1, 1, 1, 1, True),
        marks=since("2.7"),
    ),
    ("adaptive_avg_pool2d_backward_xpu", (aten._adaptive_avg_pool2d_backward, IMAGE, IMAGE)),
    ("adaptive_max_pool2d_backward_xpu", (aten.adaptive_max_pool2d_backward, IMAGE, IMAGE, INDEX)),
    (
        "grid_sampler_2d_backward_xpu",
        (aten.grid_sampler_2d_backward, IMAGE, IMAGE, noise(1, 8, 8, 2), 0, 0, False, [True] * 2),
    ),
    (
        "grid_sampler_3d_backward_xpu",
        (aten.grid_sampler_3d_backward, VOLUME, VOLUME, noise(1, 4, 4, 4, 3), 0, 0, False)
        + ([True] * 2,),
    ),
    ("nll_loss2d_forward_xpu", (*LOSS, 1, -100)),
    (
        "upsample_linear1d_backward_out_xpu",
        (aten.upsample_linear1d_backward, IMAGE[0], [8], [4, 8, 6], False),
    ),
    pytest.param(
        "upsample_bilinear2d_backward_out_xpu",
        (aten.upsample_bilinear2d_backward, *RESIZED),
        marks=since("2.7"),
    ),
    ("upsample_bicubic2d_backward_out_xpu", (aten.upsample_bicubic2d_backward, *RESIZED)),
    pytest.param(
        "upsample_bilinear2d_aa_backward_out_xpu",
        (aten._upsample_bilinear2d_aa_backward, *RESIZED),
        marks=since("2.7"),
    ),
    pytest.param(
        "upsample_bicubic2d_aa_backward_out_xpu",
        (aten._upsample_bicubic2d_aa_backward, *RESIZED),
        marks=since("2.7"),
    ),
    (
        "upsample_trilinear3d_backward_out_xpu",
        (aten.upsample_trilinear3d_backward, VOLUME, [4, 4, 4], [1, 2, 3, 3, 3], False),
    ),
]


def call(operator, *args):
    """The first result of the operator's XPU kernel, on the CPU."""
    moved = [arg.to("xpu") if torch.is_tensor(arg) else arg for arg in args]
    result = operator(*moved)
    return (result[0] if isinstance(result, tuple) else result).cpu()


def varies(*kernel):
    first = call(*kernel)
    return any(not torch.equal(call(*kernel), first) for _ in range(30))


@pytest.mark.parametrize(("alert", "kernel"), ALERTING)
def test_atomic_kernels_vary_and_raise_under_determinism(xpu, alert, kernel):
    assert varies(*kernel)
    torch.use_deterministic_algorithms(True)
    with pytest.raises(RuntimeError, match=rf"^{alert} does not have a deterministic impl"):
        call(*kernel)


@since("2.6")
@before("2.7")
def test_bilinear_resizing_varies_without_a_word_if_the_size_changes(xpu, deterministic):
    assert varies(aten.upsample_bilinear2d_backward, *RESIZED)
    assert not varies(aten.upsample_bilinear2d_backward, IMAGE, [8, 8], [1, 4, 8, 8], False)


@before("2.7")
def test_antialiased_resizing_has_only_a_forward(xpu):
    assert not varies(aten._upsample_bilinear2d_aa, IMAGE, [6, 6], False)
    with pytest.raises(NotImplementedError, match="_upsample_bilinear2d_aa_backward"):
        call(aten._upsample_bilinear2d_aa_backward, *RESIZED)


def test_an_unreduced_loss_is_deterministic(xpu, deterministic):
    assert not varies(*LOSS, 0, -100)


@since("2.7")
@pytest.mark.parametrize(
    ("name", "channels"), [("_roi_pool_backward", 4), ("_ps_roi_pool_backward", 64)]
)
def test_the_pooling_kernels_vary_without_a_word(xpu, deterministic, name, channels):
    assert varies(getattr(vision, name), POOLED, BOX, CHANNELS, 1.0, 4, 4, 1, channels, 8, 8)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_only_the_last_bits_vary_and_no_random_state_moves(xpu, dtype):
    gradient = IMAGE.relu().to(dtype)
    kernel = (aten._adaptive_avg_pool2d_backward, gradient, gradient)  # The identity.
    states = torch.get_rng_state(), torch.xpu.get_rng_state()
    assert varies(*kernel)
    torch.testing.assert_close(call(*kernel), gradient, rtol=2 * torch.finfo(dtype).eps, atol=0)
    torch.testing.assert_close((torch.get_rng_state(), torch.xpu.get_rng_state()), states)


@before("2.6")
def test_roi_align_falls_back_to_the_cpu_and_is_repeatable(xpu, deterministic):
    assert not varies(*ROI_ALIGN_BACKWARD)


def test_roi_align_takes_bfloat16_from_2_8(xpu):
    kernel = (vision.roi_align, IMAGE.bfloat16(), BOX.bfloat16(), 1.0, 2, 2, 2, False)
    if torch.__version__ >= "2.8":
        assert call(*kernel).dtype == torch.bfloat16
    else:
        with pytest.raises(RuntimeError, match="not implemented for 'BFloat16'"):
            call(*kernel)


@before("2.7")
def test_roi_pool_is_missing(xpu, monkeypatch):
    monkeypatch.delenv("PYTORCH_ENABLE_XPU_FALLBACK", raising=False)
    with pytest.raises(NotImplementedError, match="'torchvision::roi_pool' is not currently"):
        call(vision.roi_pool, IMAGE, BOX, 1.0, 2, 2)


def test_a_cpu_only_operator_runs_only_with_the_fallback_turned_on(xpu, monkeypatch):
    with torch.library._scoped_library("cpu_only", "DEF") as library:
        library.define("twice(Tensor x) -> Tensor")
        library.impl("twice", lambda x: x * 2, "CPU")
        monkeypatch.delenv("PYTORCH_ENABLE_XPU_FALLBACK", raising=False)
        with pytest.raises(NotImplementedError, match="not currently implemented for the XPU"):
            call(torch.ops.cpu_only.twice, IMAGE)
        monkeypatch.setenv("PYTORCH_ENABLE_XPU_FALLBACK", "1")
        assert torch.equal(call(torch.ops.cpu_only.twice, IMAGE), IMAGE * 2)


@pytest.mark.parametrize(("name", "version"), [("_values", "2.5"), ("_indices", "2.6")])
def test_sparse_kernels_arrive_by_version(xpu, name, version):
    exists = torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "SparseXPU")
    assert exists == (torch.__version__ >= version)


@before("2.6")
def test_sparse_gradients_fail(xpu):
    table = torch.ones(4, 2, device=xpu, requires_grad=True)
    rows = torch.embedding(table, torch.tensor([1], device=xpu), sparse=True)
    with pytest.raises(NotImplementedError, match="from the 'SparseXPU' backend"):
        rows.sum().backward()
