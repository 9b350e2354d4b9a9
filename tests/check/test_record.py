"""The file of `--save`. The samples, from releases 0.2.0, 0.3.0 and 0.3.2, must stay readable."""

import gzip
import json
import pickle
import zipfile
from pathlib import Path

import pytest
import torch

import xpu_compile_enable as xce
from xpu_compile_enable.check import changes, report, wording
from xpu_compile_enable.check.compare import compare
from xpu_compile_enable.records.record import BadRecord, Record

SAMPLE = Path(__file__).parent / "version-1.record"
SAMPLE_2 = SAMPLE.with_name("version-2.record")
SAMPLE_3 = SAMPLE.with_name("version-3.record")
EVENTS = "main.jsonl.gz"


def sampled(device, factor=3):
    """What the sample recorded, on the simulated XPU. Its values are exact on every machine."""
    values = torch.arange(6.0) * factor
    values.to(device).flip(0).sum().item()


def test_todays_run_agrees_with_the_sample(record_of, xpu):
    saved = Record(SAMPLE)
    saved.read_through()
    assert compare(saved, record_of(sampled, xpu))[2:5] == (None, 0, 6)
    difference = compare(saved, record_of(sampled, xpu, 4)).difference
    assert (difference.cause, difference.first.numbers) == ("data", "3")


# What the later samples recorded. Their values are exact on every machine too.
TRAINS_AND_SAVES = """
    import random, sys, torch

    weight = torch.nn.Parameter(torch.arange(4.0))
    optimizer = torch.optim.SGD([weight], lr=0.5)
    for batch in torch.arange(8.0).view(2, 4):
        weight.grad = batch * random.Random().randrange(100) + len(sys.argv)
        optimizer.step()
    torch.save(weight, "weight.pt")
"""


def test_todays_run_agrees_with_the_sample_of_version_2(check):
    assert not Record(SAMPLE_2).scope.has_results
    assert [clue.subject for clue in Record(SAMPLE_2).clues("generator")] == ["random"] * 2
    check.write(TRAINS_AND_SAVES)
    against = ("--json", "--seed=0", f"--against={SAMPLE_2}")
    assert check(*against, "train.py", status=0)["steps"] == 2
    assert check(*against, "--weights", "train.py", status=0)["weights_agree"]
    assert check.difference(*against, "train.py", "more")["line"] == check.line_of("weight.grad")


def test_todays_run_agrees_with_the_sample_of_version_3(check):
    assert [result.kind for result in Record(SAMPLE_3).results()] == ["torch.save", "models"]
    check.write(TRAINS_AND_SAVES)
    report = check("--json", "--seed=0", f"--against={SAMPLE_3}", "train.py", status=0)
    assert report["steps"] == 2 and report["results_agree"]


@pytest.fixture
def edited(tmp_path):
    """The sample, with its header or the text of its events changed."""

    def edited(header=lambda header: None, events=lambda text: text):
        with zipfile.ZipFile(SAMPLE) as sample, zipfile.ZipFile(tmp_path / "a", "w") as copy:
            fields = json.loads(sample.read("record.json"))
            header(fields)
            copy.writestr("record.json", json.dumps(fields))
            copy.writestr(EVENTS, gzip.compress(events(gzip.decompress(sample.read(EVENTS)))))
        return tmp_path / "a"

    return edited


def test_other_versions_and_devices_are_named(edited):
    def change(header):
        header["processes"]["main"]["environment"].update({"torch": "9.9", "xpu device": "Arc"})

    text = report.text(compare(Record(edited(change)), Record(SAMPLE)), wording.AGAINST_SAVED)
    assert "saved: 9.9; now: 2." in text and "saved: Arc; now: Simulated XPU" in text
    assert "numpy" not in text


def test_the_plugins_settings_are_named(record_of):
    runs = []
    for settings in ({"route": "auto"}, {"route": "torch", "skip": "pad"}):
        with xce.enabled(**settings):
            runs.append(record_of(sampled, "cpu"))
    changed = changes.between(*runs)
    assert changed == {"route": ["auto", "torch"], "skipped patches": [None, "pad"]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"header": lambda h: h.update(version=4)}, "format version 4, and this release reads"),
        ({"header": lambda h: h.update(format="other")}, "not a record"),
        ({"header": lambda h: h.update(processes={})}, "damaged"),
        ({"header": lambda h: h["processes"]["main"].update(steps="0")}, "damaged"),
        ({"header": lambda h: h["processes"].update(other=h["processes"]["main"])}, "damaged"),
        ({"events": lambda text: text.partition(b"\n")[2]}, "events are missing"),
        ({"events": lambda text: text.replace(b"[0,", b"[null,")}, "damaged"),
        ({"events": lambda text: text[:-9]}, "damaged"),
    ],
)
def test_wrong_content_is_refused(change, message, edited):
    with pytest.raises(BadRecord, match=message):
        Record(edited(**change)).read_through()


def test_no_damaged_byte_changes_the_events(tmp_path):
    whole, path = SAMPLE.read_bytes(), tmp_path / "damaged"
    refused = 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :])
        try:
            record = Record(path)
            record.read_through()
        except BadRecord:
            refused += 1
        else:  # such as the date of a member
            assert compare(record, Record(SAMPLE)).difference is None
    assert refused > len(whole) / 2


def test_a_foreign_file_is_refused(tmp_path):
    torch.save(torch.ones(2), tmp_path / "checkpoint")
    (tmp_path / "pickle").write_bytes(pickle.dumps({"version": 1}))
    (tmp_path / "empty").touch()
    (tmp_path / "cut").write_bytes(SAMPLE.read_bytes()[:-30])
    for path in tmp_path.iterdir():
        with pytest.raises(BadRecord, match="is damaged, or is not a record"):
            Record(path)
