"""What is too large is refused in little memory, and no failure of ours looks like a verdict."""

import gzip
import json
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from support.user_environment import user_environment

from xpu_compile_enable import cli
from xpu_compile_enable.check import runs
from xpu_compile_enable.recording import fingerprint
from xpu_compile_enable.records import record

SAMPLE = Path(__file__).parent / "version-1.record"


def error_within_limits(folder, *arguments):
    """The system kills a process that takes more than 1 GB, or 2 seconds of a processor."""

    def set_limits():
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
        resource.setrlimit(resource.RLIMIT_CPU, (2, 2))

    command = [sys.executable, "-m", "xpu_compile_enable", "check", "--json", *arguments]
    result = subprocess.run(
        command, cwd=folder, env=user_environment(), preexec_fn=set_limits, capture_output=True
    )
    assert result.returncode == 2 and len(result.stderr) < 20_000
    return json.loads(result.stdout)["error"]


def oversized(path, kind):
    with zipfile.ZipFile(SAMPLE) as sample:
        header = json.loads(sample.read("record.json"))
        event = gzip.decompress(sample.read("main.jsonl.gz")).splitlines(keepends=True)[0]
    if kind == "declared events":
        header["processes"]["main"]["operators"] = record.MOST_EVENTS + 1
    padding = " " * record.LARGEST_HEADER if kind == "header" else ""
    piece = gzip.compress(b"0" * 2**24 if kind == "line" else event * 10**4)
    packing = zipfile.ZIP_DEFLATED if kind == "packed twice" else zipfile.ZIP_STORED
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("record.json", json.dumps(header) + padding, zipfile.ZIP_DEFLATED)
        archive.writestr("main.jsonl.gz", piece * 500, packing)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("header", "bytes in its header"),
        ("line", "bytes in a line"),
        ("declared events", "more than 50,000,000 events"),
        ("events", "too many events"),
        ("packed twice", "unpacks to far more"),
    ],
)
def test_an_oversized_record_is_refused(kind, message, tmp_path):
    oversized(tmp_path / "large", kind)
    assert message in error_within_limits(tmp_path, "--against=large", "true")


def test_an_endless_file_is_refused(tmp_path):
    assert "not a regular file" in error_within_limits(tmp_path, "--against=/dev/zero", "true")


def test_only_the_end_of_a_programs_output_is_shown(tmp_path):
    noisy = "head -c 50000000 /dev/zero | tr '\\0' x; echo the reason; exit 1"
    assert error_within_limits(tmp_path, "sh", "-c", noisy).endswith("xxxthe reason")


def test_a_failure_of_our_own_is_no_verdict(monkeypatch, capsys):
    def fail(words):
        raise MemoryError

    monkeypatch.setattr(runs, "origin_of", fail)
    assert cli.main(["check", "--json", "true"]) == 2
    report = json.loads(capsys.readouterr().out)
    assert report["repeatable"] is None and "itself failed, with MemoryError" in report["error"]


TAKE = {
    "index": lambda data, rows: data[rows],
    "index_select": lambda data, rows: data.index_select(0, rows),
    "embedding": lambda data, rows: torch.nn.functional.embedding(rows, data),
    "slice": lambda data, rows: data[: len(rows)],
}


@pytest.mark.parametrize("take", TAKE.values(), ids=TAKE)
def test_only_the_batch_of_a_large_tensor_is_read(take, difference_of, monkeypatch):
    checksum, sizes = fingerprint._checksum, []
    monkeypatch.setattr(fingerprint, "_checksum", lambda t: sizes.append(t.numel()) or checksum(t))
    data, rows = torch.ones(10_000, 8), torch.arange(4)

    def change_and_take(row):
        def run(number):
            data.numpy()[row] = number
            take(data, rows).sum()

        return difference_of(run)

    assert change_and_take(row=3).cause == "data"
    assert change_and_take(row=4) is None
    assert max(sizes) == 4 * 8


WRITE = {
    "index_put": lambda bank, rows, values: bank.index_put_((rows,), values),
    "index_copy": lambda bank, rows, values: bank.index_copy_(0, rows, values),
    "index_add": lambda bank, rows, values: bank.index_add_(0, rows, values),
    "scatter": lambda bank, rows, values: bank.scatter_(0, rows[:, None].expand(-1, 8), values),
}


@pytest.mark.parametrize("write", WRITE.values(), ids=WRITE)
def test_only_the_rows_written_to_a_large_tensor_are_read(write, difference_of, monkeypatch):
    checksum, sizes = fingerprint._checksum, []
    monkeypatch.setattr(fingerprint, "_checksum", lambda t: sizes.append(t.numel()) or checksum(t))
    values, rows = torch.ones(4, 8), torch.arange(4) * 3

    def run(number):
        values.numpy()[3, 7] = number
        write(bank if write is WRITE["index_add"] else torch.empty(10_000, 8), rows, values)

    bank = torch.zeros(10_000, 8)
    assert difference_of(run).cause == "data"
    assert difference_of(lambda _: (bank.numpy().fill(0), run(0))) is None
    assert max(sizes) == 4 * 8
