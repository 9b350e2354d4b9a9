"""The checks, each against a real installation. `nox -l` lists them.

`nox` runs the session `tests`. `.ci/run` then runs those with the tags `newest` and `others`.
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
nox.options.sessions = ["tests"]

ROOT = Path(__file__).parent.resolve()
NEWEST_TORCH = "2.16"
SWEPT_TORCHES = tuple(f"2.{minor}" for minor in range(4, 17))
FAST = ("-m", "not kernels and not slow")

# For each older torch, the tests of what is particular to it. The session `intel` has 2.14's.
OLDER = {
    # The oldest, which loads no plugins. These are the tests that reach torch's private names.
    "2.4": """
        engine simulator compiled portable fixes/test_sparse_embedding.py cli/test_run.py
        ops/test_catalog.py ops/test_ways_in.py ops/test_attention_ways_in.py ops/test_plans.py
        check/test_causes.py check/test_no_false_alarm.py check/test_portability.py
        check/test_getting_started.py compare/test_training.py audit/test_faults.py
        audit/test_no_false_alarm.py
    """,
    # The last that needs the backports.
    "2.6": "fixes test_source_patches.py",
    # The first with `get_kernel`, and so with the portable mode.
    "2.9": """
        ops/test_catalog.py ops/test_ways_in.py ops/test_attention_ways_in.py
        compiled/test_graphs.py simulator/test_faults.py portable/test_digests.py
        portable/test_mode.py portable/test_optimizers.py
    """,
    # The last with Intel's races in attention and in norms, and with TorchScript.
    "2.14": """
        ops/test_catalog.py ops/test_norm.py ops/test_attention_ways_in.py simulator/test_faults.py
        check/test_assert_repeatable.py portable/test_digests.py
    """,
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


def use_newest_torch(session):
    """Let the session run in the one environment with the newest torch. It is kept."""
    folder = ROOT / ".nox" / f"torch-{NEWEST_TORCH}"
    path = os.pathsep.join([str(folder / "bin"), os.environ["PATH"]])
    session.env.update(ENVIRONMENT, VIRTUAL_ENV=str(folder), PATH=path)
    if not folder.exists():
        session.run("uv", "venv", "--quiet", "--python", sys.executable, folder)
    requirements = (*torch_pair(NEWEST_TORCH), *groups("dev", "training"))
    session.run("uv", "pip", "install", "--quiet", "--python", folder, "-e", ROOT, *requirements)
    return str(folder / "bin" / "python")


def require_program(session, name, advice):
    if not shutil.which(name):
        stop = session.error if os.environ.get("CI") else session.skip
        stop(f"needs {name}: {advice}")


def conda_environment(session, *packages):
    """The folder of a new environment with these packages from conda-forge."""
    require_program(session, "micromamba", "see https://mamba.readthedocs.io")
    # Any higher, Windows' Python would find the session's pyvenv.cfg, and take it for its own.
    conda = Path(session.virtualenv.location) / "conda" / "environment"
    if not conda.exists():
        session.run_install(
            *("micromamba", "create", "--quiet", "--yes", "--prefix", conda),
            *("--override-channels", "--channel", "conda-forge", *packages),
            external=True,
        )
    return conda


def pytest_without_skips(session, python, *selection):
    """Run tests that skip if a dependency is absent. The session installs it, so a skip fails."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch) / "report.xml"
        options = ("-ra", f"--junitxml={report}", *session.posargs)
        session.run(python, "-m", "pytest", *selection, *options, external=True)
        if ElementTree.parse(report).find(".//skipped") is not None:
            session.error("none of these tests may be skipped here")


@nox.session(venv_backend="none")
def tests(session):
    """Every command and every family of operators, on the newest torch."""
    python = use_newest_torch(session)
    session.run(python, "-m", "pytest", *PARALLEL, *FAST, *session.posargs)


@nox.session(venv_backend="none", tags=["newest"])
def slow(session):
    """The slow tests on the newest torch, and samples' kernels with NVIDIA's settings."""
    pytest = use_newest_torch(session), "-m", "pytest", *PARALLEL, *session.posargs
    session.run(*pytest, "-m", "slow and not kernels")
    samples = f"repeats and triton and float32 and not ({SLOW_TO_INTERPRET})"  # `intel` has those
    session.run(*pytest, "tests/ops/test_catalog.py", "-k", samples)
    session.run(*pytest, "tests/ops/test_exact_products.py", "tests/ops/test_fused_formulas.py")


@nox.session(venv_backend="none", tags=["newest"])
def lint(session):
    """ruff on everything, and mypy on the source."""
    python = use_newest_torch(session)
    for command in ("ruff check", "ruff format --check", "mypy"):
        session.run(python, "-m", *command.split())


@nox.session(tags=["newest"])
@disposable
def packaging(session):
    """A wheel, and an install from git's HEAD, each work outside the checkout."""
    (libraries,) = Path(use_newest_torch(session)).parents[1].glob("lib/*/site-packages")
    own = Path(session.virtualenv.location)
    # As a plain entry of the path, that folder lends its torch, but not its editable plugin.
    next(own.glob("lib/*/site-packages")).joinpath("torch.pth").write_text(str(libraries))
    program = own / "bin" / "xpu-compile-enable"
    with tempfile.TemporaryDirectory() as outside, session.chdir(outside):
        session.run("uv", "build", "--quiet", "--out-dir", outside, ROOT, external=True)
        (wheel,) = Path(outside).glob("*.whl")
        for source in (str(wheel), f"git+{ROOT.as_uri()}"):
            install = "uv", "pip", "install", "--quiet", "--no-deps", "--reinstall", "--python", own
            session.run(*install, source, external=True)
            # `run` needs a start-up file that no module imports, so packaging could lose it.
            status = session.run(
                *(program, "run", "--simulate", "-m", "xpu_compile_enable", "status"),
                env={"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"},
                silent=True,
            )
            if " active " not in status:
                session.error(f"`run` activated nothing:\n{status}")
        session.run(program, "verify")


@nox.session(tags=["others"])
@nox.parametrize("torch", ["2.4", "2.6", "2.9"], ids=["2.4", "2.6", "2.9"])
@disposable
def older(session, torch):
    """The tests of what is particular to an older torch."""
    install_and_test(session, torch)


def install_and_test(session, torch, *more_requirements):
    session.install("-e", ".", *torch_pair(torch), *groups("test"), *more_requirements)
    paths = (f"tests/{name}" for name in OLDER[torch].split())
    session.run("pytest", *PARALLEL, *FAST, *paths, *session.posargs)


@nox.session(tags=["others"])
@disposable
def intel(session):
    """On torch 2.14: compile every kernel for Intel GPUs, and run Intel's Triton's on the CPU."""
    require_program(session, "ocloc", "apt install intel-opencl-icd")
    install_and_test(session, "2.14", "monai")
    with_monai = "tests/training", "tests/portable/test_models.py", "-k", "monai or teacher"
    session.run("pytest", *PARALLEL, *with_monai, *session.posargs)
    # Intel's Triton installs into the same folder as NVIDIA's.
    session.run_install("uv", "pip", "uninstall", "triton", external=True)
    session.install(*groups("intel"))
    # This file inspects every kernel that its process has compiled, so it runs apart from the rest.
    forms = "tests/ops/test_compiled_forms.py"
    whole = (forms, "tests/support/intel_cpu", "tests/training/test_intel_kernels.py")
    pytest_without_skips(session, "python", "--intel", *PARALLEL, "--dist=loadfile", *whole)
    selection = ("tests/ops", f"--ignore={forms}", "-m", "kernels and not slow")
    session.run("pytest", "--intel", *PARALLEL, *selection, *session.posargs)


@nox.session(tags=["others"])
@disposable
def oldest_python(session):
    """Python 3.9 parses the source. It refuses some syntax that ruff accepts for it."""
    python = str(conda_environment(session, "python=3.9") / "bin" / "python")
    sources = ("xpu_compile_enable", "examples")
    cache = {"PYTHONPYCACHEPREFIX": session.virtualenv.location}
    session.run(python, "-m", "compileall", "-q", *sources, env=cache, external=True)


@nox.session(tags=["others"])
@disposable
def detectron2(session):
    """Train detectron2's models. It is on conda-forge, not on PyPI."""
    conda = conda_environment(
        session,
        *("python=3.10", "detectron2=0.6=cpu*", "pytorch=2.5.1=cpu*", "torchvision=*=cpu*"),
        *("pytest", "hypothesis", "wrapt", "packaging", "psutil", "tqdm"),
    )
    python = str(conda / "bin" / "python")
    session.install("--python", python, "--no-deps", "-e", ".")
    # `verify` has a check that runs only where detectron2 is installed.
    session.run(python, "-m", "xpu_compile_enable", "verify", external=True)
    pytest_without_skips(session, python, "tests/detectron2")


@nox.session(tags=["newest"])
@disposable
def wine(session):
    """The commands, with Windows' own Python and torch under Wine."""
    require_program(session, "wine", "apt install wine wine64")
    home = conda_environment(session, "--platform", "win-64", "python=3.11")
    session.install(
        *("--python-platform", "x86_64-pc-windows-msvc", "--python-version", "3.11"),
        *("--target", str(home / "Lib" / "site-packages")),
        *(".", *torch_pair(NEWEST_TORCH), "pytest", "pytest-xdist"),
    )
    session.env.update(
        WINEPREFIX=str(home.with_name("prefix")),
        WINEPATH=f"Z:{home};Z:{home}/Library/bin",
        WINEDLLOVERRIDES="ucrtbase,msvcp140,msvcp140_atomic_wait,vcruntime140,vcruntime140_1=n,b",
        WINEDEBUG="-all",
        KMP_AFFINITY="disabled",
    )
    # Windows' Python takes only pipes for its standard streams.
    through_pipes = "bash", "-c", 'set -o pipefail; : | wine "$@" 2>&1 | cat', "wine"
    session.run(*through_pipes, "winecfg", "-v", "win10", external=True)
    pytest = home / "python.exe", "-P", "-m", "pytest", "--noconftest", "-p", "no:cacheprovider"
    session.run(*through_pipes, *pytest, *PARALLEL, "tests/windows", external=True)


@nox.session(venv_backend="none")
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
