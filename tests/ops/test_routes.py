"""How a route is settled. Here a toy stands in for the kernels, so that it can fail in each way."""

import types
import warnings

import pytest
import torch
import triton.backends
from support.catalog import SAMPLES
from support.comparing import Ours, determinism

import xpu_compile_enable as xce
from xpu_compile_enable._core import log
from xpu_compile_enable.primitives.sorted_sums import plain as sorted_sums
from xpu_compile_enable.runtime import choices, routes
from xpu_compile_enable.runtime.errors import building

OUT_OF_MEMORY = [
    torch.cuda.OutOfMemoryError("XPU out of memory. Tried to allocate 2.00 GiB"),
    RuntimeError("Native API failed. Native API returns: 40 (UR_RESULT_ERROR_OUT_OF_RESOURCES)"),
]


@pytest.fixture
def toy(xpu, monkeypatch):
    """A primitive that doubles, on an XPU that passes for real. Its variant is the dtype."""
    monkeypatch.setattr(choices, "settled", {})
    monkeypatch.setattr(choices, "fallbacks", {})
    monkeypatch.setattr(log, "_given", set())
    monkeypatch.setattr(routes, "is_interpreting", lambda: False)
    monkeypatch.setattr(routes, "_is_simulated", lambda device: False)
    monkeypatch.setattr(triton, "__version__", "3.4.0")
    monkeypatch.setattr(triton.backends, "backends", {"intel": None})
    toy = types.SimpleNamespace(kernel=lambda x: x * 2, launches=0)

    def launch(x):
        toy.launches += 1
        return toy.kernel(x)

    primitive = routes.Primitive(
        "toy",
        lambda x: x * 2,
        lambda: launch,
        lambda x: (x.dtype,),
        lambda dtype: (torch.ones(2, dtype=dtype),),
    )

    def route(dtype=torch.float32):
        choices.taken.clear()
        assert primitive("auto", torch.ones(3, dtype=dtype, device=xpu)).tolist() == [2, 2, 2]
        return choices.taken.pop().route

    toy.route = route
    return toy


def test_exact_bits_are_not_left_to_a_kernel_that_flushes_or_is_unchecked(toy, monkeypatch):
    exact = routes.Primitive("exact", None, None, None, None, same_bits=True)
    with pytest.warns(RuntimeWarning, match="flushes subnormal numbers"):
        assert exact._settle(("exact", torch.device("cuda"), ())).route == "torch"
    monkeypatch.setattr(routes, "is_capturing", lambda device: True)
    assert exact._settle(("exact", torch.device("xpu", 0), ())).route == "torch"
    assert toy.route() == "triton"


def failing(error):
    def kernel(x):
        with building():
            raise error

    return kernel


def test_a_variant_is_checked_once_and_leaves_the_random_state_alone(toy, recwarn):
    states = torch.get_rng_state(), torch.xpu.get_rng_state()
    assert (toy.route(), toy.launches, toy.route(), toy.launches) == ("triton", 3, "triton", 4)
    assert not recwarn
    assert all(map(torch.equal, states, (torch.get_rng_state(), torch.xpu.get_rng_state())))


def test_a_variant_that_is_miscompiled_takes_the_plain_route_and_no_other_does(toy):
    toy.kernel = lambda x: x * (0 if x.dtype == torch.float16 else 2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = [toy.route(dtype) for dtype in (torch.float32, torch.float16) * 2]
    assert found == ["triton", "torch"] * 2
    assert ["toy disagrees with the plain route" in str(w.message) for w in caught] == [True]
    xce.enable()
    assert "toy disagrees" in next(row.reason for row in xce.status() if row.name == "pad")


@pytest.mark.parametrize("error", [*OUT_OF_MEMORY, OSError("the compiler has gone")])
def test_an_error_after_the_first_use_is_raised_and_changes_no_route(toy, error):
    assert toy.route() == "triton"
    sound, toy.kernel = toy.kernel, failing(error)
    with pytest.raises(RuntimeError, match=str(error)[:17]):
        toy.route()
    toy.kernel = sound
    assert toy.route() == "triton"


@pytest.mark.parametrize("error", OUT_OF_MEMORY)
def test_a_lack_of_memory_at_the_first_use_settles_nothing(toy, error):
    sound, toy.kernel = toy.kernel, failing(error)
    with pytest.raises(type(error)):
        toy.route()
    toy.kernel = sound
    assert toy.route() == "triton"


def test_a_variant_that_did_not_build_stays_plain(toy):
    sound, toy.kernel = toy.kernel, failing(OSError("no compiler"))
    with pytest.warns(RuntimeWarning, match="stands in for Triton .OSError: no compiler"):
        assert toy.route() == "torch"
    toy.kernel = sound
    assert toy.route() == "torch"


@pytest.mark.parametrize(
    ("version", "index", "fault"),
    [
        ("3.2.0+git1234", 0, "miscompiles"),
        ("3.3.0b1", 0, None),
        ("3.3.1", 1, "only the first GPU"),
        ("3.4.0", 1, None),
    ],
)
def test_known_faults_of_intels_triton(toy, monkeypatch, version, index, fault):
    monkeypatch.setattr(triton, "__version__", version)
    found = routes._known_fault_of_intels_triton(torch.device("xpu", index))
    assert fault in found if fault else found is None
    if not index:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert (toy.route(), bool(toy.launches)) == (
                ("torch", False) if fault else ("triton", True)
            )


@pytest.mark.parametrize("triton", ["absent", "without a GPU"])
def test_auto_falls_back_and_triton_raises_when_it_cannot_build(xpu, run_python, triton):
    result = run_python(
        f"""
        import sys, warnings
        if {triton == "absent"}:
            sys.modules["triton"] = None
        import pytest, torch
        import xpu_compile_enable as xce
        from xpu_compile_enable.testing import simulate_xpu

        xce.enable()
        torch.use_deterministic_algorithms(True)
        simulate_xpu()
        maps = torch.ones(1, 1, 4, 4, device="xpu", requires_grad=True)
        step = lambda: torch.nn.functional.adaptive_avg_pool2d(maps, 2).sum().backward()
        warnings.simplefilter("always")
        step(), step()
        assert maps.grad.cpu().eq(0.5).all()
        print(next(row.reason for row in xce.status() if row.name == "adaptive_pool"))
        xce.enable(route="triton")
        with pytest.raises(RuntimeError, match='route="triton" failed on xpu:0'):
            step()
        """
    )
    warning = "stands in for Triton (the simulated XPU cannot run Triton, which is expected)"
    assert result.stderr.count(warning) == 1
    assert warning in result.stdout


def test_triton_on_the_cpu_says_what_it_needs(monkeypatch):
    monkeypatch.setattr(routes, "is_interpreting", lambda: False)
    with (
        pytest.raises(RuntimeError, match="only with TRITON_INTERPRET=1"),
        Ours("cpu", "triton", ("roi_align",)).running(),
    ):
        SAMPLES[0][1].run("cpu")


def test_embedding_bag_never_gets_a_row_whose_stride_is_not_its_width(monkeypatch):
    """XPU's takes the width from stride(0). The gradient of a sum has the stride 0."""
    stock, strides = sorted_sums.embedding_bag, []

    def spy(indices, table, *args, **kwargs):
        strides.append((table.stride(0), table.shape[1]))
        return stock(indices, table, *args, **kwargs)

    monkeypatch.setattr(sorted_sums, "embedding_bag", spy)
    xce.enable(devices="cpu")
    one = torch.ones(()).expand(1, 1, 1, 1)
    with determinism():
        torch.ops.aten._adaptive_avg_pool2d_backward(one, torch.ones(1, 1, 1, 1))
        torch.ops.aten.grid_sampler_2d_backward(
            one, one, torch.zeros(1, 1, 1, 2), 0, 0, False, [True] * 2
        )
    assert strides and all(stride == width for stride, width in strides)
