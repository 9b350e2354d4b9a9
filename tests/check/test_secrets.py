"""No secret of a command line is stored or printed."""

import json
import shlex
import zipfile
from pathlib import Path

import pytest

from xpu_compile_enable._core import masking
from xpu_compile_enable.records.record import Record


@pytest.mark.parametrize(
    "arguments",
    [
        "--api-key=hunter2",
        "--hf_token hunter2",
        "--HFToken -hunter2",
        "-password 'hunter2 hunter2'",
        "--wandb.apiKey 'a;hunter2'",
        "--client-secret=a,hunter2",
        "db.password=hunter2",
        "+db.password='a hunter2'",
        "WANDB_API_KEY=hunter2 python",
        "LOGGER.API_KEY hunter2",
        "--db postgres://me:hunter2@host/runs",
        "--db=postgres://me:a@hunter2@host/runs",
        "https://host/data?user=me&access_token=hunter2",
        "bash -c 'python train.py --token hunter2 --lr 1'",
        """--config '{"api_key": "hunter2"}'""",
    ],
)
def test_a_secret_is_masked_in_any_spelling(arguments):
    words = ["train.py", *shlex.split(arguments), "--epochs", "3"]
    masked = masking.masked_command(words)
    assert "hunter2" not in masked and "***" in masked and masked.endswith("--epochs 3")
    assert masking.masked_command(shlex.split(masked)) == masked


@pytest.mark.parametrize(
    "arguments",
    [
        "--tokenizer bert --max-tokens 512 --keypoints 17",
        "--use-token --lr 1",
        "https://host:8080/a@b",
        "token_classifier.py data",
    ],
)
def test_other_arguments_stay(arguments):
    assert masking.masked_command(arguments.split()) == arguments


def test_a_line_of_code_keeps_its_names():
    code = 'load(name, token="hunter2", key=key, url="ftp://me:hunter2@host")'
    assert masking.masked_code(code) == 'load(name, token=***, key=key, url="ftp://me:***@host")'


@pytest.mark.slow
def test_runs_that_differ_only_in_a_secret_agree_and_show_none(check):
    check.write("""
        import sys, threading, torch

        torch.save({"weight": torch.ones(2), "hub": sys.argv[2]}, "saved.pt")
        threading.Thread(target=int, args=[sys.argv[2]]).start()
    """)
    check("--json", "--save=first", "train.py", "--hf-token", "hunter2a", status=0)
    shown = check.stdout + check.stderr
    report = check("--json", "--against=first", "train.py", "--hf-token", "hunter2b", status=0)
    assert report["changed"] == {} and "base 10: '***'" in report["notes"][0]
    header = zipfile.ZipFile(check.folder / "first").read("record.json").decode()
    assert "hunter2" not in shown + check.stdout + check.stderr + header


@pytest.mark.parametrize(
    "words",
    [["train.py", "--token", "hunter2"], ["train.py --token hunter2"], ["--token=hunter2", "true"]],
)
def test_an_error_shows_no_secret(words, check):
    check.write("import sys; sys.exit(f'{sys.argv[2]} was refused')")
    check("--json", *words, status=2)
    assert "***" in check.stderr and "hunter2" not in check.stdout + check.stderr


def test_an_old_record_shows_no_secret(tmp_path):
    sample = zipfile.ZipFile(Path(__file__).with_name("version-2.record"))
    header = json.loads(sample.read("record.json"))
    header["origin"]["command"] = "train.py --token hunter2"
    header["processes"]["main"]["notes"] = ["A thread failed with ValueError('hunter2')."]
    with zipfile.ZipFile(tmp_path / "old", "w") as old:
        old.writestr("record.json", json.dumps(header))
    record = Record(tmp_path / "old")
    assert "hunter2" not in str([record.origin, record.processes])
