"""Settings are read as people type them."""

import pytest
import torch

import xpu_compile_enable as xce
from xpu_compile_enable._core import settings
from xpu_compile_enable._engine import ledger


def read(**arguments):
    return settings.read(**arguments, patch_names=ledger.PATCH_NAMES)


def test_defaults():
    assert read() == ({"xpu"}, set(), "auto", False)


@pytest.mark.parametrize(
    "devices",
    [
        "xpu,cuda",
        " XPU , Cuda ",
        "xpu cuda",
        "xpu:0,cuda:1,",
        ["xpu", "cuda", "xpu"],
        {"xpu", "cuda"},
        (torch.device("xpu", 0), torch.device("cuda")),
    ],
)
def test_ways_to_name_devices(devices):
    assert read(devices=devices).devices == {"xpu", "cuda"}


def test_one_value_stands_for_a_list():
    assert read(devices=torch.device("cpu"), skip="ROI-Align") == (
        {"cpu"},
        {"roi_align"},
        "auto",
        False,
    )


def test_an_argument_outranks_its_variable_and_only_that(monkeypatch):
    monkeypatch.setenv("XPU_COMPILE_ENABLE_DEVICES", '"CUDA, cpu"')
    monkeypatch.setenv("XPU_COMPILE_ENABLE_SKIP", "nll_loss")
    monkeypatch.setenv("XPU_COMPILE_ENABLE_ROUTE", " Torch ")
    assert read() == ({"cuda", "cpu"}, {"nll_loss"}, "torch", False)
    assert read(skip=(), route="auto") == ({"cuda", "cpu"}, set(), "auto", False)


def test_an_empty_variable_is_unset(monkeypatch):
    for name in ("", "_DEVICES", "_SKIP", "_ROUTE"):
        monkeypatch.setenv(f"XPU_COMPILE_ENABLE{name}", " ")
    assert read() == ({"xpu"}, set(), "auto", False)
    assert settings.auto_activation_is_on()


@pytest.mark.parametrize(
    ("words", "on"), [(["0", "False", " no", "OFF "], False), (["1", "TRUE", "Yes", "on"], True)]
)
def test_the_switch(monkeypatch, words, on):
    for word in words:
        monkeypatch.setenv("XPU_COMPILE_ENABLE", word)
        assert settings.auto_activation_is_on() == on


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"devices": "gpu"}, "devices has the unknown value 'gpu'; choose from xpu, cuda, cpu"),
        ({"devices": "xpu:first"}, "'xpu:first'"),
        ({"devices": 0}, "'0'; choose from xpu"),
        ({"devices": []}, "devices names no device"),
        ({"skip": "roi"}, "skip has the unknown value 'roi'; choose from .*roi_align"),
        ({"route": "fast"}, "'fast'; choose from auto, triton, torch, torchvision"),
        ({"route": "torch,triton"}, "'torch,triton'"),
        ({"route": ""}, "route has the unknown value ''"),
    ],
)
def test_an_unknown_value_names_the_valid_ones_and_changes_nothing(arguments, message):
    xce.enable(skip="nll_loss")
    before = xce.status()
    with pytest.raises(ValueError, match=message):
        xce.enable(**arguments)
    assert xce.status() == before


def test_the_error_names_the_variable(monkeypatch):
    monkeypatch.setenv("XPU_COMPILE_ENABLE_ROUTE", "fast")
    with pytest.raises(ValueError, match="XPU_COMPILE_ENABLE_ROUTE has the unknown value"):
        xce.enable()
