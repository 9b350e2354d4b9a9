"""The words that depend on what was compared: two runs, a saved run, or two calls."""

from typing import NamedTuple


class Wording(NamedTuple):
    """What the two things that were compared are called, and how to seed them."""

    both: str
    first: str
    second: str
    seeding: str

    def run(self, number: int) -> str:
        return {"saved": "the saved run", "now": "this run"}.get(self[1 + number], self[1 + number])


_BY_OPTION = "Add `--seed 0` to `check` and to `run`, or at the top of the script call"
TWO_RUNS = Wording("The two runs", "run 1", "run 2", _BY_OPTION)
AGAINST_SAVED = Wording("The saved run and this one", "saved", "now", _BY_OPTION)
TWO_CALLS = Wording("The two calls", "call 1", "call 2", "At the top of the function, call")
