"""`assert_unchanged`, and the file that it shares with `compare --save`."""

import json
import zipfile
from pathlib import Path

import pytest
import torch
from support.docs import code_blocks
from torch import nn

from xpu_compile_enable.records import baseline
from xpu_compile_enable.records.record import BadRecord
from xpu_compile_enable.testing import assert_unchanged

SAMPLE = Path(__file__).with_name("version-1.baseline")


def train(parts=1, rate=0.1, steps=2):
    model = nn.Sequential(nn.Linear(20, 20), nn.Tanh())
    optimizer = torch.optim.SGD(model.parameters(), rate)
    for _ in range(steps):
        optimizer.zero_grad()
        for batch in torch.randn(4, 20).chunk(parts):
            model(batch).square().sum().backward()
        optimizer.step()
    return {"score": model[0].weight.sum().item(), "labels": ["cat", "dog"]}


def test_a_baseline_of_an_earlier_release_still_compares():
    assert_unchanged(train, 2, baseline=SAMPLE)
    with pytest.raises(AssertionError, match="(?s)updates are scaled by 2.*renew=True"):
        assert_unchanged(train, 1, 0.2, baseline=SAMPLE)


def test_a_missing_baseline_never_passes_and_only_the_switch_writes_one(tmp_path):
    path, state = tmp_path / "a b", torch.get_rng_state()
    with pytest.raises(AssertionError, match="no baseline"):
        assert_unchanged(train, baseline=path)
    assert not path.exists()
    written = set()
    for renew in (True, False, True):
        assert_unchanged(train, baseline=str(path), renew=renew)
        written.add(path.read_bytes())
    assert len(written) == 1 and torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("changed", [{"label": "dog"}, {"count": 3}, {"score": 0.5001}])
def test_every_part_of_the_returned_value_counts(changed, tmp_path):
    result = {"label": "cat", "count": 2, "score": 0.5}
    assert_unchanged(dict, result, baseline=tmp_path / "saved", renew=True)
    with pytest.raises(AssertionError, match=f"the result {[*changed][0]}"):
        assert_unchanged(dict, result | changed, baseline=tmp_path / "saved")


def test_renewing_replaces_no_other_file(tmp_path):
    (path := tmp_path / "model.pt").write_text("trained")
    with pytest.raises(AssertionError, match="which is no baseline"):
        assert_unchanged(train, baseline=path, renew=True)
    assert path.read_text() == "trained"


def test_a_long_run_keeps_few_steps(tmp_path):
    assert_unchanged(train, 1, 0.01, 100, baseline=tmp_path / "long", renew=True)
    ((run, _),) = baseline.read(tmp_path / "long").runs.values()
    assert {key.step for key in run.sketches} == {*range(10), 16, 32, 64, 100, 128}


def test_the_example_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = code_blocks("guides/compare.md", "In a test")
    exec(example.replace('.baseline")', '.baseline", renew=True)'), {})
    exec(example, {})
    assert [*tmp_path.glob("*.baseline")]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda header: header.update(version=2), "later release"),
        (lambda header: header.update(runs={}), "damaged"),
        (lambda header: header["runs"]["as it is"]["sketches"][0].pop(), "damaged"),
        (lambda header: header.update(padding=" " * baseline.LARGEST_MEMBER), "has more than"),
    ],
)
def test_a_damaged_baseline_is_refused(edit, message, tmp_path):
    with zipfile.ZipFile(SAMPLE) as sample, zipfile.ZipFile(tmp_path / "a", "w", 8) as copy:
        edit(header := json.loads(sample.read(baseline.HEADER)))
        copy.writestr(baseline.HEADER, json.dumps(header))
        copy.writestr("values.float64", sample.read("values.float64"))
    with pytest.raises(BadRecord, match=message):
        baseline.read(tmp_path / "a")
