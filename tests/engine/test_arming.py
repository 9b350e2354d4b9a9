"""The operators stay off the dispatcher until determinism is turned on, and do no harm after."""

import pickle
import shutil
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from support.comparing import recording

import xpu_compile_enable as xce
from xpu_compile_enable._engine import ledger
from xpu_compile_enable.cli.status import import_patched_modules

WAYS_TO_TURN_IT_ON = {
    "use_deterministic_algorithms": lambda: torch.use_deterministic_algorithms(True),
    "warn_only": lambda: torch.use_deterministic_algorithms(True, warn_only=True),
    "debug mode": lambda: torch.set_deterministic_debug_mode("error"),
    "private": lambda: torch._C._set_deterministic_algorithms(True),
}
LOSS = "aten::nll_loss2d_forward"


def loss(device="cpu"):
    return F.nll_loss(
        torch.ones(1, 2, 3, 3, device=device), torch.zeros(1, 3, 3, device=device).long()
    )


def our_frames(function):
    """The plugin's files in which Python ran."""
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        function()
    finally:
        sys.setprofile(None)
    return {file for file in files if file.startswith(xce.__path__[0])}


def test_until_determinism_is_on_no_call_enters_our_code():
    xce.enable(devices="cpu")
    states = xce.status()
    torch.use_deterministic_algorithms(False)
    assert not our_frames(loss)
    torch.use_deterministic_algorithms(True)
    assert our_frames(loss)
    assert xce.status() == states


@pytest.mark.parametrize("turn_on", WAYS_TO_TURN_IT_ON.values(), ids=WAYS_TO_TURN_IT_ON)
@pytest.mark.parametrize("enable_first", [True, False])
def test_every_way_to_turn_it_on_arms_them(turn_on, enable_first):
    steps = [lambda: xce.enable(devices="cpu"), turn_on]
    for step in steps if enable_first else reversed(steps):
        step()
    with recording() as found:
        loss()
    assert LOSS in found


def test_turning_it_on_inside_a_compiled_graph():
    def step(x):
        torch.use_deterministic_algorithms(True)
        return x + 1

    xce.enable(devices="cpu")
    torch._dynamo.reset()
    torch.compile(step, fullgraph=True, backend="eager")(torch.ones(1))
    with recording() as found:
        loss()
    assert LOSS in found


def test_other_devices_take_no_python_hop(xpu, deterministic):
    xce.enable()
    assert our_frames(lambda: loss(xpu))
    assert bool(our_frames(loss)) == (not hasattr(torch.library, "get_kernel"))


def test_a_device_that_this_torch_lacks_costs_nothing_on_any_version(run_python):
    run_python("""
        import torch, torchvision, xpu_compile_enable as xce

        on_key = torch._C._dispatch_get_registrations_for_dispatch_key
        registered = lambda: [set(on_key("BackendSelect")), set(on_key("XPU"))]
        xce.enable()
        before = registered()
        torch.use_deterministic_algorithms(True)
        assert registered() == before
    """)


def test_arming_warns_of_nothing_and_leaves_the_filters(run_python):
    code = """
        import warnings, torch, xpu_compile_enable as xce

        torch.use_deterministic_algorithms(False)
        xce.enable(devices="cpu")
        filters = list(warnings.filters)
        torch.use_deterministic_algorithms(True)
        assert warnings.filters == filters
        assert "failed" not in {patch.state for patch in xce.status()}
    """
    assert "verrid" not in run_python(code, env={"PYTHONWARNINGS": "error::UserWarning"}).stderr


def test_no_thread_finds_determinism_on_without_the_operators(xpu):
    stop, maps = threading.Event(), torch.ones(1, 1, 1, device=xpu)
    places = maps.long()

    def train():
        while not stop.is_set():
            was_on = torch.are_deterministic_algorithms_enabled()
            try:
                torch.ops.aten.max_unpool2d(maps, places, [2, 2])  # stock raises under determinism
            except RuntimeError as error:  # as a call may that was under way when it came on
                assert not was_on and "deterministic implementation" in str(error)

    for _ in range(5):
        xce.enable(route="torch")
        stop.clear()
        with ThreadPoolExecutor(4) as pool:
            trainers = [pool.submit(train) for _ in range(2)]
            list(pool.map(torch.use_deterministic_algorithms, [True, True]))
            stop.set()
        assert [trainer.exception() for trainer in trainers] == [None, None]
        xce.disable()
        torch.use_deterministic_algorithms(False)


def test_a_failure_to_arm_does_not_reach_the_script(toy):
    toy.use({"arm": lambda *_: 1 / 0})
    module = toy.load()
    xce.enable()
    with pytest.warns(RuntimeWarning, match="toy failed and was rolled back"):
        torch.use_deterministic_algorithms(True)
    assert torch.are_deterministic_algorithms_enabled()
    assert (toy.states(), module.answer()) == (["failed"], "stock")


def test_dynamo_traces_none_of_our_host_code():
    def step(x):
        y = F.interpolate(x, scale_factor=2, mode="bilinear")
        (F.adaptive_avg_pool2d(y, 3).sum() + F.adaptive_max_pool2d(y, 3).sum()).backward()

    def compiled():
        torch._dynamo.reset()
        counters = torch._dynamo.utils.counters
        counters.clear()
        torch.compile(step, backend="eager")(torch.randn(2, 4, 8, 8, requires_grad=True))
        return counters["frames"]["total"], sum(counters["graph_break"].values())

    compiled()  # the first backward of a process imports modules, whose frames Dynamo counts
    stock = compiled()
    xce.enable(devices="cpu")
    assert compiled() == stock
    torch.use_deterministic_algorithms(True)
    with recording() as found:
        assert compiled() == stock
    assert "aten::adaptive_max_pool2d_backward" in found


@pytest.mark.parametrize("route", ["auto", "torchvision"])
def test_functions_that_we_wrap_still_pickle(route):
    import_patched_modules()
    xce.enable(devices="xpu,cuda", route=route)
    undos = [ledger._determinism.undo, *(outcome.undo for outcome in ledger._ledger.values())]
    wrapped = [
        getattr(owner, name) for undo in filter(None, undos) for owner, name, _ in undo._wrappers
    ]
    assert len(wrapped) > 4
    for function in wrapped:
        assert isinstance(function, types.FunctionType)
        assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_an_extension_that_holds_the_gil_can_run_an_operator_on_a_worker(run_python, tmp_path):
    (tmp_path / "worker.cpp").write_text("""
        #include <ATen/ops/nll_loss2d.h>
        #include <ATen/ops/ones.h>
        #include <thread>
        extern "C" int loss_in_a_thread() {
          at::Tensor loss;
          auto scores = at::ones({1, 2, 1, 1}), labels = at::ones({1, 1, 1}, at::kLong);
          std::thread([&] { loss = at::nll_loss2d(scores, labels); }).join();
          return loss.item<int>();
        }
    """)
    run_python("""
        import ctypes, faulthandler, subprocess, torch, xpu_compile_enable as xce
        from xpu_compile_enable.testing import simulate_xpu

        root = torch.__path__[0]
        abi = int(torch.compiled_with_cxx11_abi())
        flags = f"-std=c++20 -D_GLIBCXX_USE_CXX11_ABI={abi} -shared -fPIC"
        paths = [f"-I{root}/include", f"-L{root}/lib", "-lc10", "-ltorch_cpu"]
        subprocess.run(["c++", *flags.split(), "worker.cpp", *paths, "-o", "worker.so"], check=True)
        call = ctypes.PyDLL("./worker.so").loss_in_a_thread  # PyDLL keeps the GIL
        simulate_xpu()
        faulthandler.dump_traceback_later(120, exit=True)  # a deadlock must not hang the suite
        xce.enable()
        assert call() == -1
        if hasattr(torch.library, "get_kernel"):
            torch.use_deterministic_algorithms(True)
            assert call() == -1
    """)
