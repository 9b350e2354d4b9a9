"""A patch that fails is rolled back. Auto-activation then warns once, and enable() raises."""

import warnings

import pytest

import xpu_compile_enable as xce
from xpu_compile_enable._engine import ledger


@pytest.fixture
def broken(toy, monkeypatch):
    """A patch that fails halfway, and a sound one after it."""

    def fail_halfway(module, settings, undo):
        undo.wrap(module, "answer", lambda stock: "half-applied")
        raise OSError("no luck")

    toy.use({"name": "broken", "apply": fail_halfway}, {"name": "sound"})
    monkeypatch.setenv("XPU_COMPILE_ENABLE", "1")
    return toy


def test_enable_raises_and_the_other_patches_stay(broken):
    module = broken.load()
    for _ in range(2):
        with pytest.raises(RuntimeError, match="broken: OSError: no luck") as raised:
            xce.enable()
        assert isinstance(raised.value.__cause__, OSError)
    assert module.answer() == "auto over stock"
    assert xce.status() == [("broken", "failed", "OSError: no luck"), ("sound", "active", "why")]


def test_a_block_that_cannot_start_leaves_the_earlier_settings(broken):
    module = broken.load()
    xce.enable(skip="broken", route="torch")
    with pytest.raises(RuntimeError), xce.enabled():
        pytest.fail("the block ran")
    assert module.answer() == "torch over stock"


@pytest.mark.parametrize("activate", [xce._autoload, xce.enable])
def test_a_failure_inside_an_import_warns_once(broken, activate):
    with pytest.warns(RuntimeWarning, match="broken failed and was rolled back") as caught:
        activate()
        module = broken.load()
        xce._autoload()
    assert len(caught) == 1
    assert (broken.states(), module.answer()) == (["failed", "active"], "auto over stock")


def test_where_warnings_are_errors_the_warning_is_logged(broken, caplog):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        xce._autoload()
        broken.load()
    assert "broken failed and was rolled back" in caplog.text


@pytest.mark.parametrize("variable", ["XPU_COMPILE_ENABLE", "XPU_COMPILE_ENABLE_DEVICES"])
def test_a_bad_variable_keeps_auto_activation_off_and_says_why(toy, monkeypatch, variable):
    monkeypatch.setenv("XPU_COMPILE_ENABLE", "1")
    monkeypatch.setenv(variable, "maybe")
    with pytest.warns(RuntimeWarning, match=f"stays off: {variable} has the unknown value"):
        xce._autoload()
    assert (toy.states(), toy.load().answer()) == (["failed"], "stock")


def test_a_fault_in_the_engine_itself_does_not_reach_import_torch(toy, monkeypatch):
    monkeypatch.setenv("XPU_COMPILE_ENABLE", "1")
    with monkeypatch.context() as context, pytest.warns(RuntimeWarning, match="could not start"):
        context.setattr(ledger, "PATCHES", None)
        xce._autoload()


def test_an_interrupted_patch_is_rolled_back_and_tried_again(toy):
    interruptions = [KeyboardInterrupt]

    def apply(module, settings, undo):
        toy.wrap_answer(module, settings, undo)
        if interruptions:
            raise interruptions.pop()

    toy.use({"apply": apply})
    module = toy.load()
    with pytest.raises(KeyboardInterrupt):
        xce.enable()
    assert module.answer() == "stock"
    xce.enable()
    assert module.answer() == "auto over stock"


def test_an_undo_that_raises_does_not_strand_the_others(toy):
    toy.use({}, {"name": "stuck", "apply": lambda _, __, undo: undo.callback(lambda: 1 / 0)})
    module = toy.load()
    xce.enable()
    with pytest.raises(ZeroDivisionError):
        xce.disable()
    assert module.answer() == "stock"
