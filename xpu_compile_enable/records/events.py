"""What a record holds. These fields are stored, so a change needs a new version in `upgrading`."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

# Events that are no operator of torch's.
WEIGHTS = "Optimizer.step"
COMPILED = "torch.compile"
RETURNED = "return"
ARGUMENTS = "arguments afterwards"
SAVED = "torch.save"
SAVED_SAFETENSORS = "safetensors.save"
SAVED_NUMPY = "numpy.save"
MODELS = "models"
AT_EXIT = "parameters at exit"
LISTED = "Tensor.tolist"
SHARED_ARRAY = "torch.from_numpy"
# What `torch.tensor` and its kin dispatch, under the name by which users know it.
NEW_TENSOR = "torch.tensor"

# These stand in `Event.inputs` for an input whose values were not fingerprinted.
OVERWRITTEN = 0  # the operator does not read it
UNWRITTEN = 1  # some of it is memory that nobody wrote

# In `Event.writers`. A number below this one stands for a loader's batch.
NO_WRITER = -1

# Flags of an event.
ONLY_MOVES = 1  # it copies values and computes none, so unwritten memory passes through harmlessly
ON_SUBCLASS = 2  # a tensor subclass served it
GATHERS = 4  # the first entry of its `inputs` stands for the values that it picked, not for all
DIGESTED = 8  # its outputs are reduced to their `digest`
ON_DUMMY = 16  # it reads unwritten memory that a library gave to a model as its input
SCATTERS = 32  # its first input and its output stand for the part that it wrote, not for all
CARRIED_OVER = 64  # an input was last written while an earlier record was being made
RECOMPUTED = 128  # a checkpoint is running its forward pass again
IN_EVAL_MODE = 256  # it drew random numbers within a module that is not training


class Site(NamedTuple):
    """Where an operator was called. For one of the backward pass, where its forward was."""

    file: str = ""  # the user's own, if any such is on the stack
    line: int = 0
    module: str = ""
    inner: str = ""  # "file:line" of the library code that made the call, if it was not the user's
    backward: str = ""  # autograd's node


class Event(NamedTuple):
    """One call of an operator."""

    step: int  # the optimizer steps finished before it
    operator: str
    site: Site
    determinism: str  # "on", "off" or "warn_only"
    cudnn_benchmark: bool
    random_state: int  # a fingerprint, or 0 if the operator draws nothing
    numbers: str  # the arguments that are no tensors
    input_shapes: str
    output_shapes: str
    inputs: list[Any]  # fingerprints
    outputs: list[Any]
    writers: Sequence[int] = ()  # for each input, the index of the event that last wrote it
    keeps: Sequence[int] = ()  # the earlier writers whose values remain in what this one wrote
    flags: int = 0
    allocation: Sequence[Any] = ()  # the file and line that allocated unwritten memory in an input
    # For a random operator, its generator's seed. For a step, a `StepState`.
    state: Sequence[Any] = ()


class StepState(NamedTuple):
    """Fingerprints of what an optimizer step started from."""

    weights: int  # only at an optimizer's first step, and otherwise 0
    optimizer: int
    learning_rate: int
    loss_scale: int
    torch_random: int
    device_random: int
    python_random: int
    numpy_random: int


class Clue(NamedTuple):
    """Something outside the operators that may explain a difference.

    Each module of `recording.clues` says what its kinds hold in `subject`, `digest` and `facts`.
    """

    kind: str
    track: str  # or "" for a thread that is not recorded, such as a loader's worker
    step: int
    position: int  # the index of the track's next event
    stack: list[Any]  # the file and line of each of the user's frames, from the inside out
    inner: str  # "file:line" of the library code that did it, if it was not the user's
    subject: str
    digest: int
    facts: dict[str, Any]


class Field(NamedTuple):
    """Digests of the values under one key of a saved object, or of one tensor of a model."""

    name: str
    shapes: int  # 0 if they are no arrays
    whole: int
    data: int  # without the bookkeeping, such as dates. 0 if that is all there is


class Result(NamedTuple):
    """Something that a run delivered: a saved object, or its models when it ended."""

    kind: str  # MODELS, or one of the kinds of save
    track: str  # these three are as in a clue
    step: int
    position: int
    file: str  # the user's line that saved it
    line: int
    path: str  # where to, or "" for memory
    fields: list[Field]


NOT_PORTABLE = "not-portable"  # the kind of an obstacle, and of the clue that reports it


class Obstacle(NamedTuple):
    """Something that an Intel GPU or the portable mode would refuse."""

    kind: str  # such as "missing-operator", "float64" or "large-allocation"
    operator: str
    file: str
    line: int


class Summary(NamedTuple):
    """What is known of one track, which is a thread of a process, when the run has ended."""

    operators: int
    steps: int
    stopped: bool  # by the limit on steps, before the program's own end
    environment: dict[str, str]  # versions, devices and settings
    obstacles: list[Obstacle]
    notes: list[str]
    packages: Mapping[str, str] = {}  # the version of each that was imported
    cut: bool = False  # it was still at work when the run or its process ended
    crew: str | None = None  # see `launch.roster.Track`


def digest(fingerprints: Iterable[int]) -> int:
    """One number for many, whatever their order."""
    text = str(sorted(fingerprints)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


def writer_for_batch(number: int) -> int:
    """Its own inverse: it also gives the batch's number for a writer."""
    return NO_WRITER - 1 - number
