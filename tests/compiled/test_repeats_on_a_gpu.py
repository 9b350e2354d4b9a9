"""Inductor's own kernels give the same bits at every call. These need --device."""

import pytest
import torch
from support.comparing import determinism, noise
from torch._inductor.utils import run_and_get_code
from torch.utils._pytree import tree_leaves

import xpu_compile_enable as xce

LONG = 1_000_003


@pytest.fixture(autouse=True)
def _with_the_plugin(real_gpu):
    xce.enable(devices=real_gpu)


def bits(results):
    return [t.detach().contiguous().view(-1).view(torch.uint8) for t in tree_leaves(results)]


def repeats(function, times=20):
    first = bits(function())
    return all(all(map(torch.equal, first, bits(function()))) for _ in range(times))


@pytest.mark.parametrize("shape", [(LONG,), (3, LONG)], ids=["one row", "three rows"])
@pytest.mark.parametrize("scan", [torch.cumsum, torch.cumprod, torch.logcumsumexp])
def test_a_long_scan(device, scan, shape):
    values = noise(*shape, dtype=torch.float32).to(device)
    values = 1 + values / 1000 if scan is torch.cumprod else values
    compiled = torch.compile(lambda values: scan(values, -1))
    with determinism():
        result, sources = run_and_get_code(compiled, values)
        assert repeats(lambda: compiled(values))
    assert "triton_heuristics.split_scan" not in "".join(sources)
    exact = scan(values.cpu().double(), -1)
    assert (result.cpu() - exact).abs().max() < 1e-3 * exact.abs().max()


@pytest.mark.skipif(torch.__version__ >= "2.12", reason="upstream may have mended the sum")
def test_without_the_plugin_a_long_sum_varies(device):
    xce.disable()
    values = noise(LONG, dtype=torch.float32).to(device)
    compiled = torch.compile(lambda values: values.cumsum(0))
    with determinism():
        assert not repeats(lambda: compiled(values), times=200)


def along(dim):
    """Ways to call an operator on a long input: OpInfo's own samples fit in one block."""
    return lambda op, x, index: op(x, dim=dim)


def scattering(*options):
    return lambda op, x, index: op(x[:100], 0, index[:, None].expand_as(x), x, *options)


def indexing(*options):
    return lambda op, x, index: op(x[:100], 0, index, x, *options)


_SCANS = "cumsum cumprod cummax cummin logcumsumexp masked.cumsum masked.cumprod"
_OTHER_REDUCTIONS = "logsumexp softmax log_softmax var_mean std_mean"
# By OpInfo's name. Its reductions are added when the test runs, as its list takes seconds to load.
CALLS = {
    **dict.fromkeys(f"{_SCANS} {_OTHER_REDUCTIONS}".split(), along(0)),
    "scatter": scattering(),
    "scatter_add": scattering(),
    **{f"scatter_reduce.{r}": scattering(r) for r in ("sum", "mean", "prod", "amax", "amin")},
    "index_add": indexing(),
    "index_copy": indexing(),
    **{f"index_reduce.{r}": indexing(r) for r in ("mean", "prod", "amax", "amin")},
    "index_put": lambda op, x, index: op(x[:100], (index,), x, accumulate=True),
    "put": lambda op, x, index: op(x[:100], index, x[:, 0], True),
    "gather": lambda op, x, index: op(x, 0, index[:, None].expand_as(x)),
    "index_select": lambda op, x, index: op(x, 0, index),
    "take": lambda op, x, index: op(x, index),
    "__getitem__": lambda op, x, index: op(x, index),
    "nn.functional.embedding": lambda op, x, index: op(x[:100], index),
}
SHARES = 16


def swept_operators():
    from torch.testing._internal.common_methods_invocations import ReductionOpInfo, op_db

    for info in op_db:
        call = CALLS.get(f"{info.name}.{info.variant_test_name}".rstrip("."))
        reduces = isinstance(info, ReductionOpInfo) and not info.name.startswith("masked.")
        if (call or reduces) and info.supports_autograd:
            yield info, call or along(0)


def sweep(device, share, rows):
    """The names of the operators in this share whose output or gradient varies."""
    # Near 1, so that products neither vanish nor overflow.
    values = (1 + noise(rows, 2, dtype=torch.float32) / 1000).to(device).requires_grad_()
    index = torch.randint(100, (rows,), generator=torch.Generator().manual_seed(0)).to(device)
    operators = list(swept_operators())[share::SHARES]
    assert operators
    for info, call in operators:
        torch.compiler.reset()
        compiled = torch.compile(call)

        def both_passes(compiled=compiled, info=info):
            if "cumprod" in info.name:  # its traced backward has some nodes for each element
                return compiled(info.op, values.detach(), index)
            outputs = tree_leaves(compiled(info.op, values, index))
            learned = outputs[0]
            incoming = torch.arange(learned.numel(), device=device).sin().view_as(learned)
            return outputs, torch.autograd.grad(learned, values, incoming)

        if not repeats(both_passes, times=10):
            yield f"{info.name} {info.variant_test_name}"


@pytest.mark.parametrize("share", range(SHARES))
def test_opinfos_reductions_scans_and_scatters(device, share):
    with determinism():
        assert not list(sweep(device, share, rows=300_007))
