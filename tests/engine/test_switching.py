"""enable(), disable(), enabled() and auto-activation, alone and against each other."""

import functools
import importlib.machinery
import os
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torchvision  # noqa: F401
import wrapt

import xpu_compile_enable as xce
from xpu_compile_enable._engine import ledger
from xpu_compile_enable.cli.status import import_patched_modules


def test_a_patch_waits_for_its_module(toy):
    xce.enable()
    assert toy.states() == ["pending"]
    assert toy.load().answer() == "auto over stock"
    assert xce.status() == [("toy", "active", "why")]


def test_a_module_imported_after_disable_stays_stock(toy):
    xce.enable()
    xce.disable()
    assert toy.load().answer() == "stock"
    assert toy.states() == ["disabled"]


def test_skip_leaves_out_the_named_patch_alone(toy):
    toy.use({"name": "first"}, {"name": "second"})
    xce.enable(skip="first")
    assert toy.load().answer() == "auto over stock"
    assert toy.states() == ["disabled", "active"]


def test_repeating_a_call_changes_nothing_and_new_settings_replace_the_old(toy):
    module = toy.load()
    stock = module.answer
    xce.enable()
    patched = module.answer
    xce.enable()
    assert module.answer is patched
    xce.enable(route="torch")
    assert module.answer() == "torch over stock"
    xce.disable()
    xce.disable()
    assert module.answer is stock


def test_blocks_nest_and_restore_after_an_error(toy):
    module = toy.load()
    with xce.enabled(route="torch"):
        with pytest.raises(KeyError), xce.enabled(route="triton"):
            assert module.answer() == "triton over stock"
            raise KeyError
        assert module.answer() == "torch over stock"
        with xce.enabled():
            xce.disable()
        assert module.answer() == "torch over stock"
    assert module.answer() == "stock"


def test_a_block_returns_to_auto_activation(toy, monkeypatch):
    monkeypatch.setenv("XPU_COMPILE_ENABLE", "1")
    with xce.enabled(route="torch"):
        xce._autoload()
        assert toy.load().answer() == "torch over stock"
    assert toy.load().answer() == "auto over stock"


def test_disable_outranks_a_later_auto_activation(toy, monkeypatch):
    monkeypatch.setenv("XPU_COMPILE_ENABLE", "1")
    xce.disable()
    xce._autoload()
    assert toy.load().answer() == "stock"


def test_copies_by_name_follow_the_patch_both_ways(toy, monkeypatch):
    module, early, late = toy.load(), types.ModuleType("early"), types.ModuleType("late")
    monkeypatch.setitem(sys.modules, "early", early)
    monkeypatch.setitem(sys.modules, "late", late)
    stock = early.answer = module.answer
    xce.enable()
    held = late.answer = module.answer
    assert early.answer() == "auto over stock"
    xce.disable()
    assert early.answer is late.answer is stock
    assert held() == "stock"


def test_a_replaced_patch_is_displaced_and_the_replacement_survives_disable(toy):
    module = toy.load()
    xce.enable()
    theirs = module.answer = lambda: "theirs"
    assert xce.status() == [("toy", "displaced", f"someone replaced {module.__name__}.answer")]
    xce.enable()
    assert (toy.states(), module.answer()) == (["active"], "auto over theirs")
    xce.disable()
    assert module.answer is theirs


def test_someone_elses_wrapper_over_ours_stays_and_ours_goes_quiet(toy):
    module = toy.load()
    xce.enable()
    ours = module.answer
    module.answer = functools.wraps(ours)(lambda: f"theirs over {ours()}")
    assert toy.states() == ["active"]
    xce.disable()
    assert module.answer() == "theirs over stock"


def real_bindings():
    """Every function that a patched module or class holds, and every operator's kernels."""
    modules = [sys.modules.get(patch.module) for patch in ledger.PATCHES]
    owners = [*filter(None, modules), torch._C, torch._prims_common, torch.optim.SparseAdam]
    functions = {
        (owner.__name__, name): value
        for owner in owners
        for name, value in vars(owner).items()
        if isinstance(value, (types.FunctionType, types.BuiltinFunctionType))
    }
    keys = ("BackendSelect", "XPU", "AutogradXPU", "AutogradCUDA", "AutogradCPU", "AutocastXPU")
    registrations = torch._C._dispatch_get_registrations_for_dispatch_key
    return functions, {key: sorted(registrations(key)) for key in keys}


@pytest.mark.parametrize("route", ["auto", "torchvision"])
def test_disable_restores_the_very_same_objects_of_torch_and_torchvision(route):
    import_patched_modules()
    functions, kernels = real_bindings()
    for _ in range(2):
        xce.enable(devices="xpu,cuda,cpu", route=route)
        torch.use_deterministic_algorithms(True)
        patched_functions, patched_kernels = real_bindings()
        assert patched_functions != functions and patched_kernels != kernels
        xce.disable()
        assert real_bindings() == (functions, kernels)


def test_threads_that_switch_at_once_leave_one_layer(toy):
    def apply_slowly(module, settings, undo):
        os.sched_yield()
        toy.wrap_answer(module, settings, undo)

    def switch(route):
        for _ in range(50):
            xce.disable()
            xce.enable(route=route)
            assert toy.load().answer().count("over") <= 1

    toy.use({"apply": apply_slowly})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(switch, ["auto", "torch", "triton", "auto"]))
    assert toy.load().answer().count("over") == 1
    xce.disable()
    assert not hasattr(toy.load().answer, "__wrapped__")


def test_enable_waits_for_an_import_under_way_in_another_thread(toy, tmp_path, monkeypatch):
    started, proceed = threading.Event(), threading.Event()
    signals = types.SimpleNamespace(started=started, proceed=proceed)
    monkeypatch.setitem(sys.modules, "signals", signals)
    (source,) = tmp_path.glob("toy_*.py")
    pause = "import signals\nsignals.started.set()\nsignals.proceed.wait()\n"
    source.write_text(pause + source.read_text())
    with ThreadPoolExecutor(1) as pool:
        importing = pool.submit(toy.load)
        started.wait()
        threading.Timer(0.2, proceed.set).start()
        xce.enable()
        assert importing.result().answer() == "auto over stock"


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_fork_while_another_thread_patches_gives_a_whole_child(toy):
    applying, proceed = threading.Event(), threading.Event()

    def apply_when_told(module, settings, undo):
        applying.set()
        proceed.wait()
        toy.wrap_answer(module, settings, undo)

    toy.use({"apply": apply_when_told})
    module = toy.load()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(xce.enable)
        applying.wait()
        threading.Timer(0.2, proceed.set).start()
        if not (child := os.fork()):
            whole = module.answer() == "auto over stock" and ledger._lock.acquire(blocking=False)
            os._exit(0 if whole else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("theirs_first", [True, False])
def test_another_librarys_import_hook_works_beside_ours(toy, tmp_path, monkeypatch, theirs_first):
    (name,), seen = [source.stem for source in tmp_path.glob("toy_*.py")], []
    hooks = (type(ledger._watcher), wrapt.importer.ImportHookFinder)
    monkeypatch.setattr(sys, "meta_path", [f for f in sys.meta_path if not isinstance(f, hooks)])
    monkeypatch.setattr(wrapt.importer, "_post_import_hooks_init", False)
    steps = [lambda: wrapt.register_post_import_hook(seen.append, name), xce.enable]
    for step in steps if theirs_first else reversed(steps):
        step()
    module = toy.load()
    assert (module.answer(), seen) == ("auto over stock", [module])
    assert type(module.__spec__.loader) is importlib.machinery.SourceFileLoader
