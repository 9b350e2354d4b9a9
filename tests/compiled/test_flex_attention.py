"""The gradient of a tensor that flex_attention's score_mod captures."""

import pytest
import torch
from support.comparing import determinism, leaf, noise

import xpu_compile_enable as xce

if torch.__version__ < "2.6":
    pytest.skip("captured tensors have no gradient", allow_module_level=True)

from torch._dynamo.backends.common import aot_autograd  # noqa: E402
from torch._inductor.compile_fx import compile_fx_inner  # noqa: E402
from torch._inductor.decomposition import select_decomp_table  # noqa: E402
from torch.nn.attention.flex_attention import flex_attention  # noqa: E402

pytestmark = pytest.mark.slow
ALERT = "flex_attention's backward .* does not have a deterministic implementation"
BATCH, HEADS, TOKENS = 2, 2, 512
# Each has the shape of a bias, and the indices at which a score reads it.
RELATIVE = (2 * TOKENS,), lambda b, h, m, n: (m - n + TOKENS,)
ONE_FOR_EACH_SCORE = (BATCH, HEADS, TOKENS, TOKENS), lambda *indices: indices


def gradients(device, kind, learned=True, backend="inductor"):
    """A function that runs both passes again at each call."""
    shape, place = kind
    query, key, value, bias = (
        leaf(noise(*size, seed=seed, dtype=torch.float32).to(device))
        for seed, size in enumerate([*[(BATCH, HEADS, TOKENS, 16)] * 3, shape])
    )
    leaves = [query, key, value, bias] if learned else [query, key, value]
    bias.requires_grad_(learned)
    attend = torch.compile(flex_attention, backend=backend)

    def with_the_bias(score, b, h, m, n):
        return score + bias[place(b, h, m, n)]

    return lambda: torch.autograd.grad(attend(query, key, value, with_the_bias).sin().sum(), leaves)


def repeats(function):
    first = function()
    return all(all(map(torch.equal, first, function())) for _ in range(10))


def test_stock_varies_and_ours_raises_even_with_stocks_graph_in_the_cache(real_gpu):
    with determinism():
        assert not repeats(gradients(real_gpu, RELATIVE))
        torch.compiler.reset()
        xce.enable(devices=real_gpu)
        with pytest.raises(RuntimeError, match=ALERT):
            gradients(real_gpu, RELATIVE)()


def test_warn_only_warns(real_gpu):
    xce.enable(devices=real_gpu)
    no_caches = torch._inductor.config.patch(force_disable_caches=True)
    with determinism(warn_only=True), no_caches, pytest.warns(UserWarning, match=ALERT):
        gradients(real_gpu, RELATIVE)()


@pytest.mark.parametrize(("kind", "learned"), [(RELATIVE, False), (ONE_FOR_EACH_SCORE, True)])
def test_with_no_shared_sum_it_runs_and_repeats(real_gpu, kind, learned):
    xce.enable(devices=real_gpu)
    with determinism():
        assert repeats(gradients(real_gpu, kind, learned))


@pytest.mark.skipif(torch.__version__ < "2.9", reason="flex_attention refuses XPU")
def test_it_raises_on_the_simulated_xpu(xpu):
    """Inductor gets only the backward. The error comes before it would write any kernel."""
    backend = aot_autograd(
        fw_compiler=lambda graph, _: graph,
        bw_compiler=compile_fx_inner,
        decompositions=select_decomp_table(),
    )
    xce.enable()
    with determinism(), pytest.raises(RuntimeError, match=ALERT):
        gradients(xpu, RELATIVE, backend=backend)()
