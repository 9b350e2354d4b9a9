"""What a user's process sees, from its first import on."""

import json

import pytest
import torch

HAS_AUTOLOAD = torch.__version__ >= "2.5"
needs_autoload = pytest.mark.skipif(not HAS_AUTOLOAD, reason="autoload came with torch 2.5")

ASSERT_ALL_IN = """
import xpu_compile_enable as xce
states = {patch.name: patch.state for patch in xce.status()}
assert states["roi_align"] == states["grid_sample"] == states["roi_pool"] == "active", states
assert "failed" not in states.values() and "displaced" not in states.values(), xce.status()
"""


def test_the_plugin_alone_loads_no_torch(run_python):
    run_python("""
        import sys, xpu_compile_enable as xce
        xce.enable()
        assert {patch.state for patch in xce.status()} == {"pending"}
        xce.disable()
        assert not {"torch", "triton", "numpy"} & set(sys.modules)
    """)


@needs_autoload
def test_import_torch_gains_nothing_heavy_and_says_nothing(run_python):
    code = """
        import json, sys, torch
        assert not torch.cuda.is_initialized() and not torch.xpu.is_initialized()
        modules = list(sys.modules)
        import xpu_compile_enable as xce
        print(json.dumps([modules, {patch.name: patch.state for patch in xce.status()}]))
    """
    on = run_python(code, env={"PYTHONWARNINGS": "error"})
    off = run_python(code, env={"XPU_COMPILE_ENABLE": "off"})
    (modules, states), (stock_modules, stock_states) = json.loads(on.stdout), json.loads(off.stdout)
    assert on.stderr == off.stderr
    assert (states["grid_sample"], states["roi_align"]) == ("active", "pending")
    assert set(stock_states.values()) == {"disabled"}
    gained = set(modules) - set(stock_modules)
    assert {name.partition(".")[0] for name in gained} <= {"packaging", "xpu_compile_enable"}
    of_operators = {name.partition(".ops.")[2] for name in modules if "enable.ops." in name}
    assert of_operators == {"catalog", "family"}
    assert not [
        name for name in modules if "enable.primitives" in name or "engine.dispatch" in name
    ]


@pytest.mark.parametrize(
    "start",
    [
        pytest.param("import torchvision", marks=needs_autoload),
        pytest.param("import xpu_compile_enable, torch, torchvision", marks=needs_autoload),
        "import xpu_compile_enable as xce; xce.enable(); import torchvision",
        "import torch, xpu_compile_enable as xce; xce.enable(); import torchvision",
    ],
)
def test_import_orders(run_python, start):
    assert "xpu-compile-enable" not in run_python(start + ASSERT_ALL_IN).stderr


def test_threads_that_import_and_enable_at_once(run_python):
    start = """
import concurrent.futures, faulthandler, sys, xpu_compile_enable as xce
faulthandler.dump_traceback_later(300, exit=True)  # a deadlock must not hang the suite
with concurrent.futures.ThreadPoolExecutor() as pool:
    importing = pool.submit(__import__, "torchvision")
    while "torch" not in sys.modules:
        pass
    while not concurrent.futures.wait([importing], timeout=0.01).done:
        xce.disable()
        xce.enable()
    importing.result()
"""
    assert "xpu-compile-enable" not in run_python(start + ASSERT_ALL_IN).stderr


@needs_autoload
def test_a_bad_variable_under_w_error_does_not_break_import_torch(run_python):
    environment = {"XPU_COMPILE_ENABLE_ROUTE": "fast", "PYTHONWARNINGS": "error"}
    result = run_python("import torch", env=environment)
    assert result.stderr.count("XPU_COMPILE_ENABLE_ROUTE has the unknown value 'fast'") == 1


@needs_autoload
def test_forked_and_spawned_workers_have_the_patches(run_python):
    code = """
        import multiprocessing, torch, xpu_compile_enable as xce

        def states():
            return {patch.name: patch.state for patch in xce.status()}

        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    found = pool.apply(states)
                assert (found["grid_sample"], found["nll_loss"]) == ("active", "disabled"), found
    """
    run_python(code, env={"XPU_COMPILE_ENABLE_SKIP": "nll_loss"})
