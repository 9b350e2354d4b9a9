"""`xpu-compile-enable audit`, as a user runs it."""

import json
import subprocess
import sys
import textwrap

import pytest
from support.docs import commands
from support.user_environment import user_environment

TRAINING = """
    import sys
    import torch

    class Net(torch.nn.Linear):
        def forward(self, values):
            return super().forward(values).cos()  # here

    device = sys.argv[1]
    if "faulty" in sys.argv:
        library = torch.library.Library("aten", "IMPL")
        library.impl("cos", lambda values: values.sin(), device.upper())
    model = Net(4, 4).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(1000):
        print("the program's own output")
        if "nan" in sys.argv:
            torch.nn.init.constant_(model.weight, torch.nan)
        model(torch.randn(2, 4, device=device)).sum().backward()
        optimizer.step()
        if "failing" in sys.argv:
            raise ValueError("no more data")
"""
LINE = TRAINING[: TRAINING.index("# here")].count("\n") + 1


@pytest.fixture
def command(tmp_path, device):
    (tmp_path / "train.py").write_text(textwrap.dedent(TRAINING))

    def command(words, *, status):
        simulate = ["--simulate"] * (device == "cpu")
        result = subprocess.run(
            [sys.executable, "-m", "xpu_compile_enable", "audit", *simulate, *words.split()],
            env=user_environment(),
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return command


def test_a_sound_program_exits_with_0_after_two_steps(command, gpu):
    ((_, *documented),) = commands("guides/audit.md")
    result = command(" ".join([*documented, gpu]), status=0)
    assert result.stdout.startswith("NO FINDING")
    assert "in 2 optimizer steps. The program was stopped" in " ".join(result.stdout.split())
    assert "such as its validation" in " ".join(result.stdout.split())
    assert "aten::randn: it draws random numbers" in result.stdout
    assert "step 2 of 2" in result.stderr


def test_a_finding_exits_with_1_and_is_printed_as_json(command, tmp_path, gpu):
    taken = tmp_path / "bugs" / "wrong-aten-cos-1"
    taken.mkdir(parents=True)
    (taken / "reproduce.py").write_text("mine")

    result = command(f"--json --steps 3 --reproduce bugs train.py {gpu} faulty", status=1)
    report = json.loads(result.stdout)
    (finding,) = report["findings"]
    assert finding.items() >= {
        "kind": "wrong",
        "operator": "aten::cos",
        "file": str(tmp_path / "train.py"),
        "line": LINE,
        "module": "Net",
        "reproduce": "bugs/wrong-aten-cos-2",
    }.items()  # fmt: skip
    assert (report["steps"], report["stopped"]) == (3, True)
    assert [each["operator"] for each in report["unchecked"]] == ["aten::randn"]

    assert f"at train.py:{LINE}, Net" in result.stderr
    assert "of float32[2, 4]" in result.stderr
    assert ("PYTORCH_XPU_FALLBACK_OP=cos " in result.stderr) == (gpu == "xpu")
    assert [(file.name, file.read_text()) for file in taken.iterdir()] == [("reproduce.py", "mine")]
    written = {file.name for file in (tmp_path / finding["reproduce"]).iterdir()}
    assert written == {"inputs.pt", "reproduce.py"}


@pytest.mark.slow
def test_a_program_that_fails_exits_with_2_and_keeps_its_findings(command, gpu):
    report = json.loads(command(f"--json train.py {gpu} faulty failing", status=2).stdout)
    assert "no more data" in report["error"]
    assert [finding["operator"] for finding in report["findings"]] == ["aten::cos"]


@pytest.mark.slow
def test_a_program_that_is_mostly_unjudged_is_not_passed(command, gpu):
    result = command(f"train.py {gpu} nan", status=2)
    assert "most of the program's work could not be judged" in result.stderr
    assert "held NaN" in result.stderr and "NO FINDING" not in result.stdout


@pytest.mark.slow
def test_a_program_that_stays_on_the_cpu_is_not_passed(command):
    result = command("train.py cpu", status=2)
    assert "nothing was judged" in result.stderr
    assert "NO FINDING" not in result.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("missing.py", "missing.py"),
        ("--steps 0 train.py", "neither a number from 1 up"),
        ("--reproduce train.py/bugs train.py", "cannot write to train.py/bugs"),
    ],
)
def test_bad_input_exits_with_2(command, words, message):
    assert message in command(words, status=2).stderr
