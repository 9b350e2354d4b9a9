"""`--seed` never makes two things equal that were meant to differ."""

import random
import subprocess
import sys

import pytest
from support.user_environment import user_environment

from xpu_compile_enable.hooks import ranks

DRAW = """
import os, random, numpy as np
os.write(1, f"{random.random()} {np.random.rand()} {np.random.default_rng().random()}\\n".encode())
"""
WAYS_TO_START = """
import asyncio, concurrent.futures, os, subprocess, sys
import draw

words = [sys.executable, "draw.py"]
line = " ".join(words)

async def with_asyncio():
    await (await asyncio.create_subprocess_exec(*words)).wait()

for _ in range(2):
    subprocess.run(words)
    subprocess.run(words, env={})
    subprocess.run(f"for i in 1 2; do {line}; done", shell=True)
    asyncio.run(with_asyncio())
    print(os.popen(line).read(), end="", flush=True)
    os.system(line)
    os.spawnv(os.P_WAIT, words[0], words)
    os.waitpid(os.posix_spawn(words[0], words, os.environ), 0)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(subprocess.run, words)
"""


@pytest.fixture
def seeded(tmp_path):
    (tmp_path / "draw.py").write_text(DRAW)

    def seeded(*words, **variables):
        command = [sys.executable, "-m", "xpu_compile_enable", "run", "--seed=3", *words]
        environment = user_environment(TMPDIR=str(tmp_path), **variables)
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    return seeded


def test_each_child_has_its_own_streams_however_it_is_started(seeded, tmp_path):
    (tmp_path / "start.py").write_text(WAYS_TO_START)
    drawn = seeded("start.py")
    assert len(set(drawn)) == len(drawn) == 3 * (1 + 2 * 10)
    assert seeded("start.py") == drawn


def test_a_shells_commands_keep_the_seed_unless_they_repeat(seeded):
    line = f"{sys.executable} draw.py"
    drawn = seeded("sh", "-c", f"{line} a; {line} b; FOLD=1 {line} b; {line} b; true")[::3]
    assert drawn[:3] == [str(random.Random(3).random())] * 3 and drawn[3] != drawn[0]


def test_the_seeds_of_release_0_3_1_keep_their_values(seeded, tmp_path):
    (tmp_path / "start.py").write_text(
        "import draw, os, subprocess, sys\n"
        "subprocess.run([sys.executable, 'draw.py'])\n"
        "subprocess.run([sys.executable, 'draw.py'], env={**os.environ, 'RANK': '2'})\n"
    )
    drawn = seeded("start.py")
    assert drawn[::6] == [str(random.Random(seed).random()) for seed in (3, 5)]
    assert drawn[2::3] == ["0.10679993337966975", "0.561023242677063", "0.31945489676525285"]


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ({"RANK": "5", "LOCAL_RANK": "1", "SLURM_PROCID": "9"}, (5, 0)),
        ({"OMPI_COMM_WORLD_RANK": "5", "LOCAL_RANK": "1"}, (5, 0)),
        ({"PALS_RANKID": "4", "LOCAL_RANK": "0"}, (4, 0)),
        ({"SLURM_PROCID": "0", "LOCAL_RANK": "2"}, (2, 0)),  # one task that starts the ranks itself
        ({"NODE_RANK": "1", "LOCAL_RANK": "2"}, (2, 1)),
    ],
)
def test_a_global_rank_outranks_the_local_one(variables, rank):
    assert ranks.rank(variables) == rank


def test_two_machines_share_no_seed(seeded):
    one, other = (seeded("draw.py", LOCAL_RANK="1", NODE_RANK=node) for node in "01")
    assert one[0] == str(random.Random(4).random()) and not {*one} & {*other}


def test_a_librarys_private_generator_is_seeded_only_if_it_draws_data(seeded, tmp_path):
    (installed := tmp_path / "site-packages").mkdir()
    for name in ("names_caches", "audiomentations"):
        (installed / f"{name}.py").write_text("import random; value = random.Random().random()")
    (tmp_path / "show.py").write_text(
        "import random, names_caches, audiomentations as data\n"
        "print(names_caches.value, data.value, random.Random().random())"
    )
    first, again = (seeded("show.py", PYTHONPATH=str(installed)) for _ in range(2))
    assert [one == other for one, other in zip(first, again)] == [False, True, True]
