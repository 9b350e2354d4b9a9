import pytest
import torch
import wrapt
from support.comparing import Ours


@wrapt.when_imported("triton.runtime.interpreter")
def _let_comparisons_give_booleans(interpreter):
    """It gives them their operands' type, and in Triton 3.9 then refuses a scalar one as a mask."""
    stock = interpreter.InterpreterBuilder.binary_op

    def binary_op(*arguments):
        result = stock(*arguments)
        if result.data.dtype == bool:
            result.dtype = interpreter.tl.int1
        return result

    interpreter.InterpreterBuilder.binary_op = binary_op


def _ours(request, device, route):
    marks = request.node.iter_markers("serves")
    return Ours(device, route, tuple(name for mark in marks for name in mark.args))


@pytest.fixture(params=["torch", pytest.param("triton", marks=pytest.mark.kernels)])
def ours(request, device):
    """Our operators on each route. On the CPU, Triton runs in its interpreter."""
    if request.param == "triton":
        pytest.importorskip("triton")
    return _ours(request, device, request.param)


@pytest.fixture
def ours_on_a_gpu(ours):
    """The same, on the real GPU, or else on the simulated XPU."""
    return ours._replace(device="xpu") if ours.device == "cpu" else ours


@pytest.fixture
def plain(request, device):
    """Our operators on the route that needs no compiler, for what the routes share."""
    return _ours(request, device, "torch")


@pytest.fixture
def gpu(request, device):
    """Our operators as users have them, on the real GPU, or else on the simulated XPU."""
    return _ours(request, "xpu" if device == "cpu" else device, "auto")


@pytest.fixture(autouse=True)
def _sorts_are_stable_only_if_asked(monkeypatch):
    """The CPU's sort is always stable, and would hide a call that relies on that without asking."""
    stock, generator = torch.Tensor.sort, torch.Generator().manual_seed(0)

    def sort(tensor, dim=-1, descending=False, *, stable=False):
        if stable or tensor.dim() == 0:
            return stock(tensor, dim=dim, descending=descending, stable=True)
        shuffle = torch.randperm(tensor.shape[dim], generator=generator).to(tensor.device)
        values, places = stock(tensor.index_select(dim, shuffle), dim, descending)
        return torch.return_types.sort((values, shuffle[places]))

    monkeypatch.setattr(torch.Tensor, "sort", sort)


@pytest.fixture
def launched(request):
    """With --intel, the names of the kernels that this test has launched. Otherwise None."""
    if not request.config.getoption("--intel"):
        return None
    from support import intel_cpu

    intel_cpu.install().launched.clear()
    return intel_cpu.install().launched


@pytest.fixture
def forms_for_matrix_units(launched, monkeypatch):
    """Kernels are compiled for a GPU with matrix units and listed here, in place of running."""
    if launched is None:
        pytest.skip("needs --intel")
    from support.intel_cpu.driver import GPU

    from xpu_compile_enable.runtime.launching import Kernel, intel_options

    def compile_only(kernel, grid, *args, **options):
        fresh = Kernel(kernel.jit.fn).jit  # a kernel remembers the first GPU that it saw
        compiled.append(fresh.warmup(*args, grid=grid, **options, **intel_options()))

    compiled = []
    monkeypatch.setitem(GPU, "has_subgroup_matrix_multiply_accumulate", True)
    monkeypatch.setitem(GPU, "has_subgroup_2d_block_io", True)
    monkeypatch.setitem(GPU, "has_bfloat16_conversions", True)
    monkeypatch.setattr(Kernel, "__call__", compile_only)
    return compiled
