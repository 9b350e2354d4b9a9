"""What a record holds. These fields are stored, so changing them needs a new `record.VERSION`."""

from __future__ import annotations

from typing import NamedTuple

# Events that are no operator of torch's.
WEIGHTS = "Optimizer.step"
COMPILED = "torch.compile"
RETURNED = "return"
SHARED_ARRAY = "torch.from_numpy"
# What `torch.tensor` and its kin dispatch, under the name by which users know it.
NEW_TENSOR = "torch.tensor"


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
    inputs: list[int]  # fingerprints
    outputs: list[int]


class Obstacle(NamedTuple):
    """Something that an Intel GPU would refuse."""

    kind: str  # "missing-operator", "float64" or "large-allocation"
    operator: str
    file: str
    line: int


class Summary(NamedTuple):
    """What one process knows of its run when that has ended."""

    operators: int
    steps: int
    stopped: bool  # by the limit on steps, before the script's own end
    environment: dict[str, str]  # versions and devices
    obstacles: list[Obstacle]
    notes: list[str]
