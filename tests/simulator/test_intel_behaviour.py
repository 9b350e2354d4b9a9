"""The simulator has the gaps of Intel's backend, and imitates its races."""

import pytest
import torch
import torchvision  # noqa: F401 (defines its operators)

from xpu_compile_enable.simulator import intel

aten, vision = torch.ops.aten, torch.ops.torchvision


def since(version):
    return pytest.mark.skipif(torch.__version__ < version, reason=f"Intel added it in {version}")


def before(version):
    return pytest.mark.skipif(torch.__version__ >= version, reason=f"Intel added it in {version}")


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


BOX = torch.tensor([[0.0, 0, 0, 5, 5]])
IMAGE = noise(1, 4, 8, 8)
POOLED = noise(1, 4, 4, 4)
RESIZED = (IMAGE, [8, 8], [1, 4, 6, 6], False)

ROI_ALIGN_BACKWARD = (vision._roi_align_backward, POOLED, BOX, 1.0, 4, 4, 1, 4, 8, 8, 2, False)


def call(operator, *args):
    """The first result of the operator's XPU kernel, on the CPU."""
    moved = [arg.to("xpu") if torch.is_tensor(arg) else arg for arg in args]
    result = operator(*moved)
    return (result[0] if isinstance(result, tuple) else result).cpu()


def varies(*kernel):
    first = call(*kernel)
    return any(not torch.equal(call(*kernel), first) for _ in range(30))


@before("2.7")
def test_antialiased_resizing_has_only_a_forward(xpu):
    assert not varies(aten._upsample_bilinear2d_aa, IMAGE, [6, 6], False)
    with pytest.raises(NotImplementedError, match="_upsample_bilinear2d_aa_backward"):
        call(aten._upsample_bilinear2d_aa_backward, *RESIZED)


@since("2.5")
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_only_the_last_bits_vary_and_no_random_state_moves(xpu, dtype):
    gradient = IMAGE.relu().to(dtype)
    kernel = (aten.replication_pad2d_backward, gradient, gradient, [0] * 4)  # The identity.
    states = torch.get_rng_state(), torch.xpu.get_rng_state()
    assert varies(*kernel)
    torch.testing.assert_close(call(*kernel), gradient, rtol=2 * torch.finfo(dtype).eps, atol=0)
    torch.testing.assert_close((torch.get_rng_state(), torch.xpu.get_rng_state()), states)


def test_a_scatter_varies_by_its_order_alone(xpu):
    index, total = torch.zeros(256, dtype=torch.long), torch.zeros(1)
    assert varies(aten.scatter_add, total, 0, index, IMAGE.flatten())
    assert not varies(aten.scatter_add, total, 0, index, IMAGE.flatten().round())


@pytest.mark.parametrize(
    ("name", "release"),
    [
        ("aten::add.Tensor", "2.4"),
        ("aten::median.dim_values", "2.5"),
        ("aten::grid_sampler_3d", "2.6"),
        ("aten::index_reduce_", "2.7"),
        ("torchvision::roi_align", "2.6"),
        ("torchvision::qnms", "99"),
    ],
)
def test_lacks_holds_until_the_release_that_brought_a_kernel(name, release):
    assert intel.lacks(name) == (torch.__version__ < release)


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
