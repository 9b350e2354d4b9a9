"""Building the simulator, loading it into a new process, and refusing to."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from xpu_compile_enable.simulator import build, install

WITHOUT_PLUGIN = {"XPU_COMPILE_ENABLE": "0"}

FIRST_USE = """
import json, sys, warnings, torch
from xpu_compile_enable.testing import simulate_xpu
{early_imports}
torch.manual_seed(5)
with torch.inference_mode():
    simulate_xpu()
facts = dict(imported=sorted({{"torchvision", "torch._dynamo"}} & set(sys.modules)))
facts["seed"] = torch.xpu.initial_seed()

import torchvision
has_kernel = lambda: torch._C._dispatch_has_kernel_for_dispatch_key("torchvision::roi_align", "XPU")
facts["registered"] = [has_kernel()]
torchvision.ops.nms(torch.ones(1, 4, device="xpu"), torch.ones(1, device="xpu"), 0.5)
facts["registered"].append(has_kernel())
facts["triton"] = torch._dynamo.utils.has_triton()

values, index = torch.linspace(0.9, 1.1, 4096, device="xpu"), torch.arange(4096, device="xpu") % 64
torch._C._set_deterministic_algorithms(True, warn_only=True)
with warnings.catch_warnings(record=True) as caught:
    products = values[:64].scatter_reduce(0, index, values, "prod")
facts["warnings"] = [str(warning.message) for warning in caught]
facts["products"] = products.tolist()
print(json.dumps(facts))
"""


@pytest.fixture(scope="module")
def processes():
    return {}


@pytest.fixture
def first_use(xpu, run_python, processes):
    """What a new process saw, with torchvision imported after the simulator or before it."""

    def facts(early_imports=""):
        if early_imports not in processes:
            result = run_python(FIRST_USE.format(early_imports=early_imports), env=WITHOUT_PLUGIN)
            processes[early_imports] = json.loads(result.stdout)
        return processes[early_imports]

    return facts


def test_it_imports_neither_torchvision_nor_dynamo(first_use):
    assert first_use()["imported"] == []


def test_an_earlier_seed_counts(first_use):
    assert first_use()["seed"] == 5


@pytest.mark.parametrize("early_imports", ["", "import torchvision"])
def test_torchvision_kernels_register_at_the_first_call(first_use, early_imports):
    assert first_use(early_imports)["registered"] == [False, True]


@pytest.mark.parametrize("early_imports", ["", "import torchvision"])
def test_triton_is_denied_in_any_import_order(first_use, early_imports):
    assert first_use(early_imports)["triton"] is False


def test_warn_only_turns_the_error_into_a_warning(first_use):
    (warning,) = first_use()["warnings"]
    assert warning.startswith("scatter_reduce_kernel_prod does not have a deterministic")


def test_atomic_results_differ_between_seeded_processes(first_use):
    assert first_use()["products"] != first_use("import torchvision")["products"]


def test_it_refuses_after_a_backward_pass(xpu, run_python):
    code = """
import torch
from xpu_compile_enable.testing import simulate_xpu
torch.ones((), requires_grad=True).backward()
try:
    simulate_xpu()
except RuntimeError as error:
    print(error, torch.xpu.is_available())
torch.ones((), requires_grad=True).backward()
"""
    result = run_python(code, env=WITHOUT_PLUGIN)
    assert "before the process's first backward()" in result.stdout
    assert result.stdout.split()[-1] == "False"


@pytest.mark.parametrize(
    ("target", "value", "message"),
    [
        ("sys.platform", "win32", "only on Linux"),
        ("torch.cuda.is_initialized", lambda: True, "using CUDA"),
        ("torch.xpu.is_available", lambda: True, "has a real XPU"),
        ("torch.xpu._is_compiled", lambda: True, "Intel's own XPU backend"),
    ],
)
def test_it_refuses_an_unsuitable_process(target, value, message):
    with pytest.raises(RuntimeError, match=message), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.xpu, "is_available", lambda: False)
        patch.setattr(torch.xpu, "is_initialized", lambda: False)
        patch.setattr(target, value)
        install.install.__wrapped__()


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """An empty cache, and a stand-in compiler that logs each of its runs."""
    script, log = tmp_path / "compiler.py", tmp_path / "runs"
    script.write_text(
        "import sys\n"
        f"print('run', file=open({str(log)!r}, 'a'))\n"
        "open(sys.argv[-1], 'w').write('library')\n"
        "sys.exit('no such header' if '--fail' in sys.argv else 0)\n"
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CXX", f"{sys.executable} {script}")
    return log


def test_concurrent_builds_compile_once(compiler, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        (library,) = set(pool.map(lambda _: build.build_library(), range(4)))
    assert library.is_relative_to(tmp_path / "cache")
    assert (library.read_text(), compiler.read_text()) == ("library", "run\n")


def test_a_cached_library_needs_no_compiler(compiler, monkeypatch):
    library = build.build_library()
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert build.build_library() == library


def test_other_sources_or_another_torch_get_their_own_build(compiler, tmp_path, monkeypatch):
    monkeypatch.setattr(build, "_SOURCES", tmp_path / "native")
    build._SOURCES.mkdir()
    libraries = set()
    for source, commit in [("a", "1"), ("b", "1"), ("b", "2")]:
        (build._SOURCES / "device.h").write_text(source)
        monkeypatch.setattr(torch.version, "git_version", commit)
        libraries.add(build.build_library())
    assert len(libraries) == 3


def test_a_failed_build_shows_the_output_and_is_not_cached(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", f"{sys.executable} {tmp_path / 'compiler.py'} --fail")
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"(?s)Could not build.*no such header"):
            build.build_library()


def test_a_missing_compiler_is_named(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(RuntimeError, match=r"needs a C\+\+ compiler.*CXX=no-such-compiler"):
        build.build_library()
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match=r"tried c\+\+, g\+\+, clang\+\+"):
        build.build_library()


def test_an_unwritable_cache_is_explained(compiler, tmp_path):
    (tmp_path / "cache").write_text("a file, not a folder")
    with pytest.raises(RuntimeError, match="Set XDG_CACHE_HOME"):
        build.build_library()
