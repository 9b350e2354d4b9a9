"""`run` with commands and wrappers, and the generators that `--seed` reaches."""

import json
import random
import sys

import numpy as np
import pytest

SHOW_SEED = """
import os, random
print(random.random(), os.environ["PYTHONHASHSEED"])
"""
SEEDED = f"{random.Random(3).random()} 3\n"


@pytest.mark.parametrize(
    "words",
    [
        ["python", "show.py"],
        ["--", "python", "show.py"],
        ["env", "PYTHONPATH=/elsewhere", "python", "show.py"],
        ["bash", "train.sh"],
        ["./train.sh"],
    ],
)
def test_the_seed_gets_through_any_wrapper(words, command, tmp_path):
    (tmp_path / "show.py").write_text(SHOW_SEED)
    (tmp_path / "train.sh").write_text("export PYTHONPATH=$PWD\npython show.py")
    result = command("run", "--seed", "3", *words)
    assert (result.stdout, result.stderr) == (SEEDED, "")


def test_another_python_that_imports_torch_says_that_it_is_not_seeded(command, tmp_path):
    (tmp_path / "torch.py").touch()
    (tmp_path / "train.sh").write_text(
        f"{sys.executable} -m venv --without-pip bare && bare/bin/python -c 'import torch'"
    )
    assert "gets no seed" in command("run", "--seed", "3", "train.sh").stderr


@pytest.mark.parametrize("variable", ["PMIX_RANK", "PALS_RANKID"])
def test_the_launchers_of_intels_clusters_give_the_rank(variable, command, tmp_path):
    (tmp_path / "show.py").write_text(SHOW_SEED)
    result = command("run", "--seed", "1", "show.py", **{variable: "2"})
    assert result.stdout.split()[0] == SEEDED.split()[0]


DRAWS = """
import json, os, random, secrets, tempfile, uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
import numpy as np

def draw(_=None):
    random.seed(), np.random.seed()
    return [random.random(), np.random.rand(), *own_generators()]

def own_generators(_=None):
    return [
        np.random.default_rng().random(),
        np.random.default_rng().random(),
        np.random.default_rng(np.random.SeedSequence()).random(),
        np.random.RandomState().rand(),
        np.random.Generator(np.random.Philox()).random(),
        random.Random().random(),
    ]

if __name__ == "__main__":
    derived = draw()
    with ThreadPoolExecutor(3) as pool:
        derived += sum(pool.map(own_generators, range(6)), [])
    with ProcessPoolExecutor(2) as pool:
        derived += sum(pool.map(draw, range(6)), [])
    unique = [
        os.urandom(8).hex(), secrets.token_hex(), random.SystemRandom().random(),
        uuid.uuid4().hex, uuid.uuid1().hex, tempfile.mktemp(),
    ]
    print(json.dumps([derived, unique, np.random.default_rng(5).random(), os.listdir("folder")]))
"""


def test_generators_that_seed_themselves_repeat_and_secrets_do_not(command, tmp_path):
    (tmp_path / "draws.py").write_text(DRAWS)
    (tmp_path / "folder").mkdir()
    for name in "qazwsxedc":
        (tmp_path / "folder" / name).touch()

    def run(*options, **variables):
        return json.loads(command("run", *options, "draws.py", **variables).stdout)

    first, again, plain = run("--seed=0"), run("--seed=0"), run()
    assert first[0] == again[0]
    others = [*plain[0], *run("--seed=7")[0], *run("--seed=0", RANK="1")[0]]
    assert len({*first[0], *others}) == 4 * len(first[0])
    assert not {*first[1]} & {*again[1]}
    assert first[2:] == plain[2:] and first[2] == np.random.default_rng(5).random()


def test_torchs_own_seeding_repeats_and_differs_for_each_worker_and_epoch(command, tmp_path):
    (tmp_path / "draws.py").write_text("""
import numpy as np, torch

class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 2
    def __getitem__(self, index):
        return torch.tensor([np.random.default_rng().random(), torch.Generator().seed()])

print(torch.seed(), torch.seed(), torch.Generator().seed(), torch.rand(()).item())
loader = torch.utils.data.DataLoader(Samples(), num_workers=2)
for epoch in range(2):
    for batch in loader:
        print(*batch[0].tolist())
""")
    first, again = (command("run", "--seed", "0", "draws.py").stdout for _ in range(2))
    assert first == again
    assert len(set(first.split())) == 4 + 2 * 2 * 2


def test_a_notebooks_error_names_its_cell(command, tmp_path):
    cells = [{"cell_type": "code", "source": source} for source in ("x = 1", "\nx / 0")]
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": cells}))
    result = command("run", "a.ipynb")
    assert result.returncode == 1 and 'a.ipynb, cell 2", line 2' in result.stderr


def test_a_simulator_that_cannot_be_built_is_one_line(command, tmp_path):
    (tmp_path / "train.py").write_text("import torch")
    result = command("run", "--simulate", "train.py", CXX="none", XDG_CACHE_HOME=str(tmp_path))
    assert result.returncode == 2
    assert "needs a C++ compiler" in result.stderr and "Traceback" not in result.stderr


def test_the_simulator_says_that_it_cannot_join_ranks(command, tmp_path):
    (tmp_path / "train.py").write_text("""
import torch
from torch import distributed

# Torch 2.4 deadlocks if gloo's thread frees a tensor while the group is being destroyed.
values = {device: torch.ones(1, device=device) for device in ("cpu", "xpu")}

def join(backend, device):
    store = distributed.FileStore(f"{backend}-{device}", 1)
    try:
        distributed.init_process_group(backend, store=store, rank=0, world_size=1)
        distributed.all_reduce(values[device])
        print("joined")
    except RuntimeError as error:
        print(str(error).partition(".")[0])
    if distributed.is_initialized():
        distributed.destroy_process_group()

join("gloo", "cpu"), join("gloo", "xpu"), join("xccl", "xpu")
""")
    result = command("run", "--simulate", "train.py")
    refusal = "The simulated XPU cannot communicate between ranks"
    lines = [line for line in result.stdout.splitlines() if not line.startswith("[Gloo]")]
    assert lines == ["joined", refusal, refusal], result.stderr
