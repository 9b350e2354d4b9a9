"""The checks, each against a real installation. `nox -l` lists them.

`nox` runs all but `weekly` and `sweep`.
An environment takes about 5 GB, so it is deleted when its session ends. `nox -r` keeps them.
"""

import functools
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv"

ROOT = Path(__file__).parent.resolve()
MAIN_TORCH = "2.14"  # runs the slow tests too
TESTED_TORCHES = ("2.4", "2.6", "2.9", MAIN_TORCH)
SWEPT_TORCHES = tuple(f"2.{minor}" for minor in range(4, 17))

# To keep CI under an hour, these versions run only the tests for what is particular to them.
LOADING_TESTS = (
    *("tests/engine", "tests/fixes", "tests/simulator", "tests/cli/test_verify.py"),
    *("tests/test_source_patches.py", "tests/test_unchanged_script.py"),
)
PARTS = {
    "2.6": LOADING_TESTS,  # the last that needs the backports
    "2.9": (*LOADING_TESTS, "tests/ops", "tests/compiled"),  # the first with `get_kernel`
}
SLOW_TO_INTERPRET = "ps_roi or deform_conv2d or (roi_align and channels_last)"

PARALLEL = ("-n", "2", "--dist=worksteal", "--durations=10")
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "PYTHONDONTWRITEBYTECODE": None,  # without .pyc files, each import of torch takes seconds more
}


def groups(*names):
    """The requirements in these dependency groups of pyproject.toml."""
    return nox.project.dependency_groups(nox.project.load_toml(ROOT / "pyproject.toml"), *names)


def torch_pair(torch):
    """The requirements for a minor version of torch, or "newest", and its torchvision."""
    if torch == "newest":
        return "torch", "torchvision"
    minor = int(torch.partition(".")[2])
    return (
        f"torch=={torch}.*",
        "torchvision>=0.29.1" if minor >= 14 else f"torchvision==0.{minor + 15}.*",
    )


def disposable(function):
    """Delete the session's environment afterwards."""

    @functools.wraps(function)
    def run(session, **parameters):
        session.env.update(ENVIRONMENT)
        try:
            function(session, **parameters)
        finally:
            if not session.virtualenv.reuse_existing:
                shutil.rmtree(session.virtualenv.location)

    return run


def require_program(session, name, advice):
    if not shutil.which(name):
        stop = session.error if os.environ.get("CI") else session.skip
        stop(f"needs {name}: {advice}")


def conda_python(session, *packages):
    """The Python of a new environment with these packages from conda-forge."""
    require_program(session, "micromamba", "see https://mamba.readthedocs.io")
    conda = Path(session.virtualenv.location) / "conda"
    if not conda.exists():
        session.run_install(
            *("micromamba", "create", "--quiet", "--yes", "--prefix", conda),
            *("--override-channels", "--channel", "conda-forge", *packages),
            external=True,
        )
    return str(conda / "bin" / "python")


def pytest_without_skips(session, python, *selection):
    """Run tests that skip if a dependency is absent. The session installs it, so a skip fails."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch) / "report.xml"
        options = ("-ra", f"--junitxml={report}", *session.posargs)
        session.run(python, "-m", "pytest", *selection, *options, external=True)
        if ElementTree.parse(report).find(".//skipped") is not None:
            session.error("none of these tests may be skipped here")


@nox.session
@disposable
def lint(session):
    """ruff on everything, and mypy on the source."""
    session.install("-e", ".", *torch_pair(MAIN_TORCH), *groups("lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")


@nox.session
@disposable
def packaging(session):
    """A wheel, and an install from git's HEAD, each run `verify` outside the checkout."""
    session.install(*torch_pair(MAIN_TORCH))
    with tempfile.TemporaryDirectory() as outside, session.chdir(outside):
        session.run("uv", "build", "--out-dir", outside, ROOT, external=True)
        (wheel,) = Path(outside).glob("*.whl")
        for source in (str(wheel), f"git+{ROOT.as_uri()}"):
            session.install("--reinstall-package", "xpu-compile-enable", source)
            session.run("xpu-compile-enable", "verify")
            # `run` needs a start-up file that no module imports, so packaging could lose it.
            status = session.run(
                *("xpu-compile-enable", "run", "-m", "xpu_compile_enable", "status"),
                env={"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"},
                silent=True,
            )
            if " active " not in status:
                session.error(f"`run` activated nothing:\n{status}")


@nox.session
@disposable
def intel(session):
    """Compile every Triton kernel for Intel GPUs, and run what Intel's Triton makes on the CPU."""
    require_program(session, "ocloc", "apt install intel-opencl-icd")
    session.install("-e", ".", *torch_pair(MAIN_TORCH), *groups("test"))
    # Intel's Triton installs into the same folder as NVIDIA's.
    session.run_install("uv", "pip", "uninstall", "triton", external=True)
    session.install(*groups("intel"))
    # This file inspects every kernel that its process has compiled, so it runs apart from the rest.
    forms = "tests/ops/test_compiled_forms.py"
    whole = (forms, "tests/support/intel_cpu", "tests/training/test_intel_kernels.py")
    pytest_without_skips(session, "python", "--intel", *PARALLEL, *whole)
    selection = ("tests/ops", f"--ignore={forms}", "-m", "kernels and not slow")
    session.run("pytest", "--intel", *PARALLEL, *selection, *session.posargs)


@nox.session
@disposable
def oldest_python(session):
    """Python 3.9 parses the source. It refuses some syntax that ruff accepts for it."""
    python = conda_python(session, "python=3.9")
    sources = ("xpu_compile_enable", "examples")
    cache = {"PYTHONPYCACHEPREFIX": session.virtualenv.location}
    session.run(python, "-m", "compileall", "-q", *sources, env=cache, external=True)


@nox.session
@disposable
def detectron2(session):
    """Train detectron2's models. It is on conda-forge, not on PyPI."""
    python = conda_python(
        session,
        *("python=3.10", "detectron2=0.6=cpu*", "pytorch=2.5.1=cpu*", "torchvision=*=cpu*"),
        *("pytest", "hypothesis", "wrapt", "packaging", "psutil", "tqdm"),
    )
    session.install("--python", python, "--no-deps", "-e", ".")
    # `verify` has a check that runs only where detectron2 is installed.
    session.run(python, "-m", "xpu_compile_enable", "verify", external=True)
    pytest_without_skips(session, python, "tests/detectron2")


@nox.session
@nox.parametrize("torch", TESTED_TORCHES, ids=TESTED_TORCHES)
@disposable
def tests(session, torch):
    """The test suite on one version of torch. Arguments after `--` go to pytest."""
    selection = f"{install_for_tests(session, torch)} and not weekly"
    session.run("pytest", *PARALLEL, "-m", selection, *(session.posargs or PARTS.get(torch, ())))
    if torch == MAIN_TORCH:
        interpret_kernels(session, f"not ({SLOW_TO_INTERPRET})")


@nox.session(default=False)
@nox.parametrize("torch", [*PARTS, MAIN_TORCH], ids=[*PARTS, MAIN_TORCH])
@disposable
def weekly(session, torch):
    """What `tests` leaves out to save time."""
    selection = install_for_tests(session, torch)
    if torch == MAIN_TORCH:
        selection += " and weekly"
    covered = [f"--ignore={part}" for part in PARTS.get(torch, ())]
    session.run("pytest", *PARALLEL, "-m", selection, *covered, *session.posargs)
    if torch == MAIN_TORCH:
        interpret_kernels(session, SLOW_TO_INTERPRET)


def interpret_kernels(session, samples):
    """The session `intel` runs all the kernels' tests, but not with NVIDIA's settings."""
    selection = f"repeats and triton and float32 and ({samples})"
    session.run("pytest", *PARALLEL, "tests/ops/test_catalog.py", "-k", selection)


def install_for_tests(session, torch):
    """Gives the markers of the tests that suit this version of torch."""
    is_main = torch == MAIN_TORCH
    tools = groups("test", "training") if is_main else groups("test")
    session.install("-e", ".", *torch_pair(torch), *tools)
    return "not kernels" if is_main else "not kernels and not slow"


@nox.session(default=False, venv_backend="none")
def sweep(session):
    """`verify` on each minor version of torch, and a table of the patches.

    Versions after `--` narrow the sweep. One of them may be "newest".
    """
    reports = {torch: verify_on(session, torch) for torch in session.posargs or SWEPT_TORCHES}
    print(compatibility_table(reports))
    if failed := [torch for torch, report in reports.items() if not report["ok"]]:
        session.error(f"verify failed on torch {', '.join(failed)}")


def verify_on(session, torch):
    with tempfile.TemporaryDirectory() as folder:
        python = Path(folder) / "bin" / "python"
        session.run("uv", "venv", "--quiet", "--python", sys.executable, folder)
        session.run("uv", "pip", "install", "--quiet", "--python", python, ROOT, *torch_pair(torch))

        def report(*arguments, **variables):
            command = (python, "-I", "-m", "xpu_compile_enable", *arguments, "--json")
            options = {"silent": True, "stderr": None, "success_codes": (0, 1, 2)}
            return json.loads(session.run(*command, env={**ENVIRONMENT, **variables}, **options))

        found = report("verify")
        # One patch applies only on the route "torchvision", so `verify` reports it as disabled.
        route = {"XPU_COMPILE_ENABLE_ROUTE": "torchvision"}
        on_that_route = report("run", "-m", "xpu_compile_enable", "status", **route)
    for patch, other in zip(found["patches"], on_that_route["patches"]):
        if patch["state"] == "disabled":
            patch.update(other)
    return found


def minor_of(version):
    return ".".join(version.split(".")[:2])


def compatibility_table(reports):
    marks = {"active": "●", "not-needed": "–", "pending": "?"}
    columns = [
        {
            "Patch": minor_of(report["versions"]["torch"]),
            "torchvision": minor_of(report["versions"]["torchvision"]),
            **{f"`{p['name']}`": marks.get(p["state"], p["state"]) for p in report["patches"]},
            "`verify`": "pass" if report["ok"] else "FAIL",
        }
        for report in reports.values()
    ]
    rows = [f"| {name} | {' | '.join(column[name] for column in columns)} |" for name in columns[0]]
    rows.insert(1, "|---|" + ":-:|" * len(columns))
    return "\n".join(rows)
