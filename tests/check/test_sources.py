"""The report leads with the line that a difference comes from, and only on evidence."""

import os
import tempfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

# PLANT names one fault. Without it, the script is sound, though it holds every kind of suspect.
SCRIPT = """
    import os, random, time
    import numpy as np, torch

    PLANT = os.environ.get("PLANT")
    unrelated = random.Random().random(), os.listdir()

    class Images(torch.utils.data.Dataset):
        def __init__(self):
            self.names = os.listdir("copied" if PLANT == "listing" else "images")  # listing
            self.rng = np.random.default_rng(time.time_ns() if PLANT == "clock" else 0)  # clock

        def __len__(self):
            return len(self.names)

        def __getitem__(self, index):  # dataset
            noise = os.getpid() if PLANT == "dataset" and index == 5 else self.rng.random()
            return np.full(2, int(self.names[index]) + noise, np.float32)

    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout(), torch.nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step, batch in enumerate(torch.utils.data.DataLoader(Images(), 2, num_workers=2)):
        torch.tensor(time.time_ns() if PLANT in ("logged", "logged first") else 0).neg()  # logged
        scale = os.getpid() if PLANT == "logged first" and step == 1 else 1
        optimizer.zero_grad()
        model(batch * scale).sum().backward()  # scaled
        weights = [*model.parameters()][:: -1 if PLANT == "order" else 1]
        torch.nn.utils.clip_grad_norm_(weights, 0.1)  # order
        optimizer.step()
        if PLANT in ("validation", "sound validation"):
            own = torch.Generator() if PLANT == "sound validation" else None
            list(torch.utils.data.DataLoader(range(2), generator=own))  # validation
"""


AGAINST = ("--seed=0", "--against=sound", "train.py")


@pytest.fixture(scope="module")
def sound(shared_check):
    """The saved run, and its report. /dev/shm lists files by their age."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        for name, order in ("images", "052413"), ("copied", "314250"):
            (folder := Path(memory, name)).mkdir()
            for image in order:
                (folder / image).touch()
            (shared_check.folder / name).symlink_to(folder)
        shared_check.write(SCRIPT)
        yield shared_check("--seed=0", "--json", "--save=sound", "train.py", status=0)


@pytest.fixture
def planted(sound, shared_check):
    def planted(plant, *options):
        return shared_check.difference(*options, *AGAINST, PLANT=plant)

    return planted


def test_a_sound_run_notes_what_could_differ_elsewhere(sound, shared_check):
    (listing,) = [note for note in sound["notes"] if "without sorting" in note]
    assert f"train.py:{shared_check.line_of('# listing')} " in listing


@pytest.mark.parametrize("options", [(), ("--weights",)])
def test_a_generator_that_the_clock_seeds(options, planted, shared_check):
    source = planted("clock", *options)["source"]
    assert (source["kind"], source["library"]) == ("generator", "numpy")
    assert source["line"] == shared_check.line_of("# clock")
    assert shared_check.stderr.index("generator:") < shared_check.stderr.index("step  ")


def test_a_data_set_is_named_with_its_worker_and_indices(planted, shared_check):
    source = planted("dataset")["source"]
    assert (source["kind"], source["line"]) == ("dataset", shared_check.line_of("# dataset"))
    assert (source["worker"], source["indices"]) == (0, [4, 5])


def test_a_listing_in_another_order(planted, shared_check):
    if os.listdir(shared_check.folder / "images") == os.listdir(shared_check.folder / "copied"):
        pytest.skip("this /dev/shm lists both folders alike")
    difference = planted("listing")
    assert difference["source"]["kind"] == "listing" and "sorted(" in difference["advice"]
    assert difference["source"]["line"] == shared_check.line_of("# listing")


def test_the_same_tensors_in_another_order(planted, shared_check):
    difference = planted("order")
    assert difference["source"]["kind"] == "order" and "set" in difference["advice"]
    assert difference["source"]["line"] == shared_check.line_of("# order")


def test_a_logged_time_does_not_hide_the_cause_and_no_suspect_is_blamed(planted, shared_check):
    difference = planted("logged first")
    assert (difference["line"], difference["step"]) == (shared_check.line_of("# scaled"), 1)
    assert difference["earlier"][0]["line"] == shared_check.line_of("# logged")
    assert difference["source"] is None


def test_a_logged_time_alone_says_first_that_the_results_agree(sound, shared_check):
    report = shared_check("--json", *AGAINST, status=1, PLANT="logged")
    assert report["results_agree"] and "\nThe results agree after 3 " in shared_check.stderr


def test_added_validation_passes_unless_it_draws(planted, shared_check):
    difference = planted("validation", "--weights")
    assert (difference["step"], difference["state"]) == (1, ["random-state"])
    assert difference["draw"]["line"] == shared_check.line_of("# validation")
    assert "check --steps 2 --against steps.record --seed 0 train.py" in difference["advice"]
    shared_check("--weights", *AGAINST, status=0, PLANT="sound validation")


@pytest.mark.parametrize("value", ["random.random()", "os.getpid()"])
def test_pythons_generator_is_blamed_in_a_forked_process_only_if_it_drew(value, check):
    check.write(f"""
        import multiprocessing, os, random, torch

        random.seed(0)
        child = multiprocessing.get_context("fork").Process(target=lambda: torch.ones(1) * {value})
        child.start(), child.join()
    """)
    advice = check.difference("train.py")["advice"]
    assert ("Python reseeds it" in advice) == ("random" in value)
    assert ("generator" in advice) == ("random" in value)


def test_an_unseeded_generator_is_named_and_under_seed_gets_a_note(check):
    pytest.importorskip("albumentations")
    check.write("""
        import albumentations as A, numpy as np, torch

        torch.manual_seed(0)
        noise = A.Compose([A.GaussNoise(p=1)])

        def collate(images):
            return torch.from_numpy(noise(image=images[0])["image"])

        images = np.full((2, 8, 8, 3), 0.5, np.float32)
        for batch in torch.utils.data.DataLoader(images, collate_fn=collate):
            batch.mean()
    """)
    offline = {"NO_ALBUMENTATIONS_UPDATE": "1"}
    line = check.line_of("A.Compose")
    difference = check.difference("train.py", **offline)
    source = difference["source"]
    assert (source["kind"], source["line"], source["library"]) == (
        "generator",
        line,
        "albumentations",
    )
    assert "A.Compose(..., seed=0)" in difference["advice"]
    notes = check("--seed=0", "--json", "--save=seeded", "train.py", status=0, **offline)["notes"]
    assert any("Only --seed seeded" in note and f"train.py:{line}" in note for note in notes)


def test_the_advice_for_a_generator_in_a_data_set_keeps_the_samples_apart(check):
    script = """
        import numpy as np, torch

        class Noise(torch.utils.data.Dataset):
            def __getitem__(self, index):
                return np.random.default_rng(SEED).random(2)

        torch.manual_seed(0)
        one, other = torch.utils.data.DataLoader(Noise(), sampler=range(2))
        assert not torch.equal(one, other)
    """
    check.write(script.replace("SEED", ""))
    advised_seed = check.difference("train.py")["advice"].partition("from the seed ")[2]
    check.write(script.replace("SEED", advised_seed.removesuffix(".")))
    check("train.py", status=0)


def test_a_cache_that_the_first_run_wrote(check):
    check.write("""
        import os, torch

        if os.path.exists("split.pt"):
            split = torch.load("split.pt")
        else:
            split = torch.randperm(8)
            torch.save(split, "split.pt")
        (torch.rand(8) * split).sum()
    """)
    source = check.difference("--seed=0", "train.py")["source"]
    assert (source["kind"], source["line"]) == ("file", check.line_of("torch.load"))
    assert source["path"] == str(check.folder / "split.pt")


def test_another_number_of_workers_is_named(check):
    check.write("""
        import sys, torch

        collate = lambda _: torch.rand(2)
        workers, model = int(sys.argv[1]), torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for batch in torch.utils.data.DataLoader(range(4), collate_fn=collate, num_workers=workers):
            model(batch).backward()
            optimizer.step()
    """)
    check("--seed=0", "--save=first", "train.py", "0", status=0)
    advice = check.difference("--seed=0", "--against=first", "train.py", "2")["advice"]
    assert "from 0 to 2. Each worker has its own random stream" in advice


EVIDENCE = """
    import os, random
    import numpy as np, torch
    import library

    x = np.random.default_rng(os.getpid() + 1).random()  # innocent
    rng = np.random.default_rng(os.getpid())  # own
    if os.environ["PLANT"] == "values":
        x = rng.normal(size=3)
    elif os.environ["PLANT"] == "library":
        x = library.generator.random()
    else:
        x = os.getpid()
    torch.tensor(x * rng.random() if os.environ["PLANT"] == "line" else x).neg()
"""


def test_a_generator_is_named_only_if_its_draws_lead_to_the_difference(check):
    (installed := check.folder / "site-packages").mkdir()
    (installed / "library.py").write_text("import random; generator = random.Random()")
    check.write(EVIDENCE)
    variables = {"PYTHONPATH": str(installed)}
    check("--seed=0", "--save=first", "train.py", status=0, PLANT="", **variables)
    for plant, line in [
        ("values", "# own"),
        ("line", "# own"),
        ("library", "import lib"),
        ("", ""),
    ]:
        found = check.difference(
            "--seed=0", "--against=first", "train.py", PLANT=plant, **variables
        )
        assert (found["source"] and found["source"]["line"]) == (
            check.line_of(line) if line else None
        )
        assert ("Pass library a seed" in found["advice"]) == (plant == "library")
