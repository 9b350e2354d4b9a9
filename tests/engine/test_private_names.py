"""A torch that has dropped a private name: what that costs, and that the user is told."""

import ast
import functools
import re
import warnings
from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import pytest
import torch
import torch.nn.functional as F
from support.catalog import SAMPLES
from support.comparing import assert_close, determinism, recording
from support.compiling import Traced

import xpu_compile_enable as xce
from xpu_compile_enable._core import log, private_names, torch_private
from xpu_compile_enable._core.private_names import CATALOG, ESSENTIAL, OPTIONAL
from xpu_compile_enable._engine import ledger
from xpu_compile_enable.cli.status import import_patched_modules
from xpu_compile_enable.ops.catalog import FAMILIES
from xpu_compile_enable.runtime import memory, overloads, plans, tensors

GUARD = "torch._C:_ExcludeDispatchKeyGuard"
PATCH_FOLDERS = (
    "_core", "_engine", "compiled", "fixes", "ops", "portable", "primitives", "runtime",
)  # fmt: skip
# Between them, these samples reach every name that is used during an operator's call.
USERS_OF_NAMES = (
    "roi_align", "interpolate bilinear", "pad replicate 1-D", "max_pool3d", "max_unpool2d",
    "ctc_loss", "put_", "attention",
)  # fmt: skip
CACHES = (
    torch_private._stop_tracing, torch_private._mode_stack, torch_private._assert_async,
    torch_private.layout_rule, overloads.forms_of, memory._allocator, plans._can_watch,
)  # fmt: skip


@pytest.fixture
def hide(monkeypatch):
    """Hides a name from the plugin alone: torch itself would break without some of them."""
    listed = private_names._listed

    def hide(hidden):
        def unless_hidden(name):
            if name == hidden:
                raise private_names._missing(name)
            return listed(name)

        monkeypatch.setattr(private_names, "_listed", unless_hidden)
        for cache in CACHES:
            cache.cache_clear()

    import_patched_modules()
    monkeypatch.setattr(log, "_given", set())
    yield hide
    for cache in CACHES:
        cache.cache_clear()


def ours_among(caught):
    return [str(w.message) for w in caught if "patches are lost" in str(w.message)]


def compiled_resizing(device):
    torch._dynamo.reset()
    maps = torch.arange(6.0).view(1, 1, 2, 3).to(device).requires_grad_()
    resize = functools.partial(F.interpolate, scale_factor=2)
    torch.compile(resize, backend=Traced())(maps).sum().backward()
    return maps.grad.flatten().tolist()


@functools.cache
def right_results(sample):
    return sample.run("cpu", torch.float64)


def states():
    return {patch.name: patch.state for patch in xce.status()}


@pytest.mark.parametrize("name", [*ESSENTIAL, *OPTIONAL])
def test_a_missing_name_costs_no_more_than_the_list_says(xpu, hide, name):
    pairs = [pair for pair in SAMPLES if pair[1].name in USERS_OF_NAMES]
    assert len(pairs) == len(USERS_OF_NAMES)
    expected = [right_results(sample) for _, sample in pairs]
    may_lose = set(ESSENTIAL.get(name, ()))
    if CATALOG in may_lose:
        may_lose |= {family.name for family in FAMILIES}
    with xce.enabled():
        active = {patch for patch, state in states().items() if state == "active"}
    compiles = "compiled_operators" in may_lose or re.search("_decomp:|unpoolnd|rules|frame", name)

    hide(name)
    with warnings.catch_warnings(record=True) as caught, determinism():
        warnings.simplefilter("always")
        xce.enable(route="torch")
        if compiles:
            assert compiled_resizing(xpu) == [4] * 6
        plans._can_watch()  # the simulated XPU launches no kernel, so its calls never ask this
        assert not torch._C._len_torch_dispatch_stack()
        lost = {patch.name for patch in ledger.lost_patches()}
        for (family, sample), right in zip(pairs, expected):
            if family.name not in lost:
                with recording() as served:
                    results = sample.run(xpu)
                assert served or "_decomp.decompositions" in name
                for actual, exact in zip(results, right):
                    assert_close(actual, exact)

    assert {patch.name for patch in ledger.lost_patches()} == lost
    assert lost <= may_lose
    assert lost or not may_lose & active
    assert {states()[patch] for patch in lost} <= {"unsupported"}
    said = " ".join(ours_among(caught))
    assert all(re.search(rf"\b{patch}\b", said) for patch in lost)
    assert (name.replace(":", ".") in said) == bool(lost)


def test_one_warning_comes_when_determinism_is_turned_on(xpu, hide):
    hide(GUARD)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        xce.enable()
        assert not ours_among(caught)
        for _ in range(2):
            with determinism():
                xce.enable()
    (message,) = ours_among(caught)
    assert message == f"xpu-compile-enable: {ledger.lost_patches_message()}"
    assert all(word in message for word in ("adaptive_pool", "autocast", "ExcludeDispatchKeyGuard"))


def test_nothing_is_said_of_a_device_that_is_absent_or_needs_no_such_patch(hide, recwarn):
    if torch.cuda.is_available():
        pytest.skip("needs a machine without CUDA")
    hide("torch._C:_are_functorch_transforms_active")
    with determinism():
        xce.enable(devices="cuda")
        assert states()["roi_align"] == "unsupported"
        assert ledger.lost_patches_message() is None
    assert not ours_among(recwarn)


def test_a_module_that_torch_has_dropped_does_not_leave_its_patch_pending(toy):
    toy.use({"module": "torch._inductor.no_such_module"})
    xce.enable(devices="cpu")
    with pytest.warns(RuntimeWarning, match=r"toy \(this torch has no torch._inductor.no_such"):
        torch.use_deterministic_algorithms(True)
    assert toy.states() == ["unsupported"]


@pytest.mark.parametrize(
    "turn_on",
    [
        lambda: torch.use_deterministic_algorithms(mode=True),
        lambda: torch.set_deterministic_debug_mode("warn"),
        lambda: torch.set_deterministic_debug_mode(2),
    ],
)
def test_without_the_private_switch_the_public_ones_arm_the_operators(hide, turn_on):
    hide("torch._C:_set_deterministic_algorithms")
    xce.enable(devices="cpu")
    torch.set_deterministic_debug_mode("default")
    assert not ledger._determinism.has_been_on
    turn_on()
    with recording() as served:
        torch.ones(3).cumsum(0)
    assert served == {"aten::cumsum"}


def test_without_destroy_a_kernel_is_still_removed(hide, deterministic):
    hide("torch.library:Library._destroy")
    xce.enable(devices="cpu")
    xce.disable()
    with recording() as served:
        torch.ones(3).cumsum(0)
    assert not served


def test_without_assert_async_a_bad_index_is_still_an_error(xpu, hide, deterministic):
    hide("torch:_assert_async")
    xce.enable(route="torch")
    with pytest.raises(RuntimeError, match="an index is out of range"):
        torch.ones(2, device=xpu).put_(torch.tensor([5], device=xpu), torch.ones(1, device=xpu))


@hypothesis.settings(max_examples=300)
@hypothesis.given(st.data(), st.sampled_from([4, 5]))
def test_our_layout_rule_is_torchs(data, rank):
    sizes = data.draw(st.lists(st.integers(1, 3), min_size=rank, max_size=rank))
    order = data.draw(st.just([0, *range(2, rank), 1]) | st.permutations(range(rank)))
    part = data.draw(st.tuples(*[st.sampled_from([slice(None), slice(1), slice(0, 3, 2)])] * rank))
    maps = torch.empty_permuted(sizes, order)[part]
    stock = torch_private.layout_rule()(maps) != torch.contiguous_format
    assert maps.is_contiguous() or tensors._strides_rise_from_the_channels(maps) == stock


def test_a_parameter_or_attribute_that_is_gone_is_noticed(monkeypatch):
    from torch._inductor import graph, ir

    monkeypatch.setattr(ir.Scan, "num_splits", lambda device, element_type: None)
    monkeypatch.setattr(graph.GraphLowering, "__init__", lambda self: None)
    private_names.require_in_code("torch._inductor.ir:Scan.num_splits.device")
    for name in ("ir:Scan.num_splits.dtype", "graph:GraphLowering.current_node"):
        with pytest.raises(private_names.Unsupported):
            private_names.require_in_code(f"torch._inductor.{name}")


def _private_words(node):
    if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") not in ("self", "cls"):
        yield node.attr
    elif isinstance(node, ast.ImportFrom) and not node.level and node.module.startswith("torch"):
        yield from (*node.module.split("."), *(alias.name for alias in node.names))
    elif isinstance(node, ast.Import):
        yield from (part for alias in node.names for part in alias.name.split("."))


def test_no_private_name_is_used_without_the_list():
    allowed = {"_replace", "_asdict"}  # of named tuples
    allowed |= {"_has_ops", "_CURRENT_STORAGE_STACK"}  # of other libraries, probed by their patches
    allowed |= {name.rpartition(".")[2] for family in FAMILIES for name in family.private_names}
    stray = {
        (file.name, word)
        for folder in PATCH_FOLDERS
        for file in Path(xce.__path__[0], folder).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        for word in _private_words(node)
        if re.match("_[^_]", word) and word not in allowed
    }
    assert not stray


def test_a_name_that_is_really_gone_in_a_users_process(run_python):
    code = """
        import sys, torch, xpu_compile_enable as xce

        del torch._C._ExcludeDispatchKeyGuard
        xce.enable(devices="cpu")
        print("still off", file=sys.stderr)
        torch.use_deterministic_algorithms(True)
    """
    before, after = run_python(code).stderr.split("still off")
    assert "xpu-compile-enable" not in before
    assert after.count("xpu-compile-enable: these patches are lost: grid_sample") == 1
