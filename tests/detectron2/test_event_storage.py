"""Logging outside `with EventStorage()`, with real detectron2."""

import gc
import tracemalloc

import pytest
import torch

import xpu_compile_enable as xce

events = pytest.importorskip("detectron2.utils.events")
rpn = pytest.importorskip("detectron2.modeling.proposal_generator.rpn")  # imports it by name

STOCK_ERROR = "has to be called inside a 'with EventStorage"


def log_one_step(step):
    storage = rpn.get_event_storage()
    with storage.name_scope("stage"):
        storage.put_scalar("loss", step / 2)
    storage.put_image("proposals", torch.zeros(3, 2, 2))


def test_stock_fails():
    with pytest.raises(AssertionError, match=STOCK_ERROR):
        log_one_step(0)


def test_what_is_logged_outside_is_dropped_and_takes_no_memory(xpu):
    xce.enable()
    log_one_step(0)
    tracemalloc.start()
    for step in range(10_000):
        log_one_step(step)
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 10_000  # bytes: less than one for each step
    assert not events.get_event_storage().histories()


def test_nothing_changes_inside_a_real_storage(xpu):
    xce.enable()
    log_one_step(8)
    with events.EventStorage(start_iter=5) as storage:
        assert events.get_event_storage() is storage
        log_one_step(3)
    assert storage.history("stage/loss").values() == [(1.5, 5)]


def test_the_error_stays_where_no_selected_device_is_present(xpu):
    xce.enable(devices="cuda")  # the simulated XPU hides CUDA
    assert {row.name: row.state for row in xce.status()}["event_storage"] == "active"
    with pytest.raises(AssertionError, match=STOCK_ERROR):
        log_one_step(0)


def test_disable_restores_the_function_and_its_copies():
    original = events.get_event_storage
    with xce.enabled():
        assert rpn.get_event_storage is not original
    assert rpn.get_event_storage is events.get_event_storage is original


def test_the_device_is_looked_for_when_the_storage_is_asked_for(xpu, run_python):
    run_python(f"""
        import pytest
        from detectron2.utils.events import get_event_storage
        from xpu_compile_enable.testing import simulate_xpu

        with pytest.raises(AssertionError, match={STOCK_ERROR!r}):
            get_event_storage()
        simulate_xpu()
        get_event_storage().put_scalar("loss", 1)
    """)
