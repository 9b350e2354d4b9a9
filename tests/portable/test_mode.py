"""The switch, what it refuses, and the choices that would otherwise follow the device."""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from support.portable import assert_same_bits, both_passes, rows_that_serve, stock
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

import xpu_compile_enable as xce
from xpu_compile_enable._core import private_names
from xpu_compile_enable.portable.refusing import NoPortableForm

X = torch.linspace(-5, 5, 1001)
SPARSE = X.to_sparse()
# As TORCH_LIBRARY makes one. It has to stay, or `torch.export` trips over its operator later.
NATIVE = torch._C._dispatch_library("FRAGMENT", "later", "")
is_old = torch.__version__ < "2.9"


def state():
    return next(patch.state for patch in xce.status() if patch.name == "portable")


def everything_on_the_dispatcher():
    names = "add.Tensor", "linear", "clamp", "lgamma", "kaiser_window", "cat"
    return [torch._C._dispatch_dump(f"aten::{name}") for name in names]


@pytest.mark.skipif(is_old, reason="the portable mode needs torch 2.9")
def test_it_is_off_by_default_and_leaves_nothing_behind():
    xce.enable()
    before, of_stock = everything_on_the_dispatcher(), X.exp()
    assert state() == "disabled"
    with xce.enabled(portable=True):
        assert state() == "active" and not torch.equal(X.exp(), of_stock)
    assert torch.equal(X.exp(), of_stock) and everything_on_the_dispatcher() == before
    assert torch.backends.mha.get_fastpath_enabled() and X.lgamma().numel()


@pytest.mark.skipif(not is_old, reason="this torch has the portable mode")
def test_an_older_torch_is_refused(run_python):
    with pytest.raises(RuntimeError, match="portable mode is OFF.*needs torch 2.9"):
        xce.enable(portable=True)
    code = f"""
        import subprocess
        ours = {sys.executable!r}, "-m", "xpu_compile_enable", "run", "--portable"
        exit(subprocess.call([*ours, {sys.executable!r}, "-c", "import torch; print('trained')"]))
    """
    result = run_python(code, check=False)
    assert (result.returncode, result.stdout) == (2, "") and "needs torch 2.9" in result.stderr


@pytest.mark.skipif(is_old, reason="the portable mode needs torch 2.9")
@pytest.mark.parametrize(("word", "is_on"), [("1", True), (' "True"', True), ("off", False)])
def test_the_variable_as_people_type_it(monkeypatch, word, is_on):
    monkeypatch.setenv("XPU_COMPILE_ENABLE_PORTABLE", word)
    xce.enable()
    assert (state() == "active") == is_on
    xce.enable(portable=False)
    assert state() == "disabled"


def test_a_word_that_is_neither_on_nor_off_and_a_contradiction(monkeypatch):
    with pytest.raises(ValueError, match="its patch is skipped"):
        xce.enable(portable=True, skip="portable")
    monkeypatch.setenv("XPU_COMPILE_ENABLE_PORTABLE", "maybe")
    with pytest.raises(ValueError, match="XPU_COMPILE_ENABLE_PORTABLE has the unknown value"):
        xce.enable()


@pytest.mark.parametrize("name", private_names.FOR_THE_PORTABLE_MODE)
def test_without_a_private_name_that_it_needs_it_says_so_and_stays_off(monkeypatch, name):
    listed, of_stock = private_names._listed, X.exp()
    hidden = lambda each: listed(each) if each != name else "torch:no_such_name"  # noqa: E731
    monkeypatch.setattr(private_names, "_listed", hidden)
    with pytest.raises(RuntimeError, match="portable mode is OFF"):
        xce.enable(portable=True)
    assert state() == "unsupported" and torch.equal(X.exp(), of_stock)


def test_it_holds_in_a_thread_that_was_there_before_and_in_inference_mode():
    with ThreadPoolExecutor(1) as pool:
        of_stock = pool.submit(X.exp).result()
        if is_old:
            pytest.skip("the portable mode needs torch 2.9")
        xce.enable(portable=True)
        assert_same_bits(pool.submit(X.exp).result(), X.exp())
    assert not torch.equal(X.exp(), of_stock)
    layer = nn.TransformerEncoderLayer(20, 2, 30, batch_first=True).eval()
    with torch.inference_mode():
        inferred = layer(X[:200].view(2, 5, 20))
    assert_same_bits(inferred, layer(X[:200].view(2, 5, 20)))


REFUSED = {
    "aten::lgamma has": lambda: X.lgamma(),
    "aten::digamma.out has": lambda: torch.digamma(X.long(), out=X.clone()),
    "aten::poisson has": lambda: torch.poisson(X.abs()),
    "aten::kaiser_window": lambda: torch.kaiser_window(9),
    "aten::gelu in float64 has": lambda: F.gelu(X.double()),
    "aten::exp for complex64 has": lambda: torch.complex(X, X).exp(),
    "aten::mul.Tensor for sparse tensors has": lambda: SPARSE * 2,
    r"torch.set_flush_denormal\(True\) has": lambda: torch.set_flush_denormal(True),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_refusal_names_the_operator_and_the_users_line(portable, words):
    line = REFUSED[words].__code__.co_firstlineno
    with pytest.raises(NoPortableForm, match=rf"^{words}.*test_mode\.py, line {line}\."):
        REFUSED[words]()


def test_a_library_that_loads_later_is_refused_unless_it_is_written_in_python(portable):
    NATIVE.define("native(Tensor x) -> Tensor")
    with pytest.raises(NoPortableForm, match="later::native has no portable form"):
        torch.ops.later.native(X)

    @torch.library.custom_op("later::in_python", mutates_args=())
    def in_python(x: torch.Tensor) -> torch.Tensor:
        return x.exp()

    assert_same_bits(in_python(X), X.exp())


def test_another_librarys_triton_kernel_is_refused(portable):
    triton = pytest.importorskip("triton")

    def foreign(pointer):
        pass

    with pytest.raises(NoPortableForm, match="the Triton kernel foreign has no portable form"):
        triton.JITFunction(foreign)[(1,)](X)


def test_a_draw_in_a_captured_graph_is_refused_since_each_replay_would_repeat_it(
    portable, gpu, monkeypatch
):
    x = torch.ones(1, 20, 20, device=gpu)
    monkeypatch.setattr(getattr(torch, gpu), "is_current_stream_capturing", lambda: True, False)
    for draw in (F.dropout, lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)):
        with pytest.raises(NoPortableForm, match="while a graph is captured has no portable form"):
            draw(x)


def test_meta_tensors_pass(portable):
    assert torch.empty(3, 3, device="meta").lgamma().inverse().shape == (3, 3)


def test_a_number_keeps_its_value_and_type_whatever_it_has_met_before(portable):
    with FakeTensorMode():
        torch.ones(2) * 0.123
    assert (torch.ones(2) * 0.123).tolist() == [torch.tensor(0.123).item()] * 2
    torch.ops.aten.add_.Tensor(0.5, torch.tensor(5.0))
    assert torch.tensor(1.0) * 0.5 == 0.5
    for number in (0.0, -0.0, 0, False, 1, True, 1.0):
        for x in (torch.ones(2), torch.ones((), dtype=torch.int8), torch.ones(2, dtype=torch.bool)):
            with stock():
                expected = x * number
            assert_same_bits(x * number, expected)


def test_compiled_code_has_the_eager_bits(portable):
    def function(x):
        return F.layer_norm(F.gelu(x * 3 + 1), x.shape).softmax(0)

    torch.compiler.set_stance("default")
    leaf = X.clone().requires_grad_()
    compiled = torch.compile(function, fullgraph=True)
    assert_same_bits(both_passes(compiled, leaf), both_passes(function, leaf))


CAST = {
    "softmax": lambda x: x.softmax(1),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[1:]),
    "sum": lambda x: x.sum(1),
    "pow": lambda x: x**2,
    "interpolate": lambda x: F.interpolate(x[None], 9),
    "avg_pool3d": lambda x: F.avg_pool3d(x.view(1, 2, 2, -1), 2),
    "einsum": lambda x: torch.einsum("ij,ij->ij", x.float(), x.float()),
    "pad": lambda x: F.pad(x, (1, 1), "reflect"),
}


@pytest.mark.parametrize("name", CAST)
def test_autocast_picks_the_same_dtype_everywhere(name, gpu, request):
    def under_autocast(device, dtype=torch.bfloat16):
        with torch.autocast(device, dtype):
            return CAST[name](X[:80].view(4, 20).to(device, dtype or torch.float16))

    if torch.__version__ >= "2.16":
        assert under_autocast("cpu").dtype != under_autocast(gpu).dtype
    request.getfixturevalue("portable")
    for dtype in (torch.bfloat16, None):
        assert_same_bits(under_autocast("cpu", dtype), under_autocast(gpu, dtype))


def test_under_autocast_a_nested_tensor_still_reaches_its_own_kernel(portable):
    rows = torch.nested.nested_tensor([torch.ones(2, 8), torch.ones(3, 8)], layout=torch.jagged)
    with torch.autocast("cpu", torch.bfloat16):
        found = F.linear(rows, torch.ones(4, 8), torch.ones(4)).values()
    assert found.dtype == torch.bfloat16 and found.tolist() == [[9] * 4] * 5


def test_a_scalar_is_rounded_as_late_and_a_zero_is_signed_alike_everywhere(portable):
    half = X.bfloat16()
    assert_same_bits(half + 0.1, (half.float() + 0.1).bfloat16())
    assert_same_bits(half * torch.tensor(0.1), (half.float() * 0.1).bfloat16())
    assert_same_bits(X / 3, X / torch.full_like(X, 3))
    assert_same_bits(X.add(X.flip(0), alpha=0.3), X + X.flip(0) * 0.3)
    zeros = torch.tensor([-0.0, 0.0] * 20)
    extremes = zeros.relu(), zeros.clamp(min=0), zeros.maximum(-zeros), zeros[::2].amax()
    assert not any(each.signbit().any() for each in extremes)


def test_the_derivatives_that_torch_has_changed_are_fixed(portable):
    def gradient(function, *values):
        leaves = [torch.tensor(value, requires_grad=True) for value in values]
        return [each.tolist() for each in torch.autograd.grad(function(*leaves).sum(), leaves)]

    assert gradient(lambda x: x.clamp(0, 1), [-1.0, 0, 1, 2]) == [[0, 1, 1, 0]]
    assert gradient(lambda x: (x * 1).clamp_min_(0), [-1.0, 0, 1]) == [[0, 1, 1]]
    assert gradient(torch.fmax, [1.0, 2], [1.0, 3]) == [[1, 0], [0, 1]]
    assert gradient(torch.atan2, [0.0], [0.0]) == [[0], [0]]


@pytest.mark.parametrize("name", ["max", "min", "median", "nanmedian"])
def test_beside_an_extreme_the_gradient_is_zero_on_every_device(portable, name):
    """Under a dispatch mode, the CPU takes the derivative that CUDA has."""

    def gradient():
        x = torch.tensor([1.0, 1, 2, 2, 3, 3], requires_grad=True)
        with FlopCounterMode(display=False):
            return torch.autograd.grad(getattr(x, name)(), x, torch.tensor(-torch.inf))[0]

    assert sorted(gradient().tolist()) == [-torch.inf] * 2 + [0] * 4
    xce.disable()
    assert gradient().isnan().sum() == 4


def test_of_several_values_for_a_place_the_last_stays_and_ties_keep_their_order(portable, gpu):
    count = 70_000
    index, values = torch.arange(count, device=gpu) % 2, torch.arange(count, device=gpu).float()
    zeros, last = torch.zeros(2, device=gpu), [count - 2, count - 1]
    with rows_that_serve() as served:
        assert zeros.index_put([index], values).tolist() == last
        assert zeros.scatter(0, index, values).tolist() == last
        assert zeros.index_copy(0, index, values).tolist() == last
        assert index.topk(3).indices.tolist() == [1, 3, 5]
    assert {"scatter.src", "index_copy", "topk"} <= served


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("is_packed", [False, True])
def test_recurrent_layers(portable, gpu, kind, is_packed):
    options = {"proj_size": 5} if kind is nn.LSTM else {"bias": kind is nn.GRU}
    layer = kind(20, 18, 2, batch_first=True, bidirectional=True, **options)

    def run(x):
        pack = nn.utils.rnn.pack_padded_sequence
        output, state = layer.to(x.device)(pack(x, [5, 3, 1], True) if is_packed else x)
        return output[0] if is_packed else output, state

    x = X[:300].view(3, 5, 20).sin().requires_grad_()
    with stock():
        expected = both_passes(run, x)
    torch.testing.assert_close(actual := both_passes(run, x), expected)
    assert_same_bits(both_passes(run, x, place=lambda each: each.to(gpu)), actual)


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_their_cells(portable, gpu, cell):
    layer, x = cell(20, 18), X[:60].view(3, 20)
    with stock():
        expected = layer(x)
    torch.testing.assert_close(actual := layer(x), expected)
    assert_same_bits(layer.to(gpu)(x.to(gpu)), actual)


INITIALISERS = {
    "trunc_normal_": (dict(std=0.02, a=-0.04, b=0.04), 0.0176),
    "kaiming_normal_": ({}, 0.1),
    "xavier_uniform_": ({}, 0.082),
    "orthogonal_": ({}, 200**-0.5),
}


@pytest.mark.parametrize("name", INITIALISERS)
def test_initialisers(portable, gpu, name):
    def drawn(device):
        torch.manual_seed(0)
        return getattr(nn.init, name)(torch.empty(100, 200, device=device), **options)

    options, deviation = INITIALISERS[name]
    assert_same_bits(drawn(gpu), weight := drawn("cpu"))
    assert weight.std().item() == pytest.approx(deviation, rel=0.02)


def test_the_state_of_a_gpus_own_generator_can_be_saved_and_restored(portable, gpu):
    generator = torch.Generator(gpu).manual_seed(3)
    first = torch.rand(4, device=gpu, generator=generator)
    saved, second = generator.get_state(), torch.rand(4, device=gpu, generator=generator)
    on_the_cpu = torch.Generator().manual_seed(3)
    assert_same_bits([first, second], [torch.rand(4, generator=on_the_cpu) for _ in range(2)])
    restored = torch.Generator(gpu).set_state(saved)
    assert_same_bits(torch.rand(4, device=gpu, generator=restored), second)


@pytest.mark.skipif(not importlib.util.find_spec("scipy"), reason="needs scipy")
@pytest.mark.parametrize("shape", [0.05, 0.8, 7])
def test_the_draws_behind_mixup_have_the_right_distribution(portable, shape):
    from scipy import stats

    torch.manual_seed(0)
    gamma = torch.distributions.Gamma(shape, 1.0).sample([4000])
    beta = torch.distributions.Beta(shape + 0.5, 2.0).sample([4000])
    assert stats.kstest(gamma[gamma > 0], "gamma", [shape]).statistic < 0.03
    assert stats.kstest(beta, "beta", [shape + 0.5, 2]).statistic < 0.03
