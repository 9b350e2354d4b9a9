"""Names each module and weight by its place in its model, as if no wrapper were around it."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..recording.training import is_real
from ..records import sketches
from ..results.models import live_objects

# The attributes in which torch.compile, DDP, FSDP and checkpointing hold what they wrap.
_WRAPPED = ("_orig_mod", "module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")


class Member(NamedTuple):
    """A parameter or a buffer."""

    what: str
    name: str
    tensor: Tensor
    module: str


class Names:
    """`strangers` are models that count only once they are called or trained."""

    def __init__(self, strangers: Iterable[nn.Module] = ()) -> None:
        self._strangers = weakref.WeakSet(strangers)
        self._names: weakref.WeakKeyDictionary[nn.Module, str] = weakref.WeakKeyDictionary()
        # These are held, since a function that trains frees its model before the program ends.
        self._models: list[nn.Module] | None = None
        self._trained: dict[int, Tensor] = {}

    def of(self, module: nn.Module) -> str:
        module = unwrapped(module)
        if module not in self._names and (self._models is None or has_weights(module)):
            self._strangers -= set(module.modules())
            self.look()
        return self._names.setdefault(module, _class_of(module))

    def note_trained(self, parameters: list[Tensor]) -> None:
        if new := {id(each): each for each in parameters if id(each) not in self._trained}:
            self._trained.update(new)
            for module in [*self._strangers]:
                if any(id(each) in new for each in module.parameters()):
                    self._strangers.discard(module)
            self.look()

    def look(self) -> None:
        """Find the models that are alive now."""
        self._models = None
        alive = [
            each
            for each in live_objects(nn.Module)
            if "_modules" in vars(each) and each not in self._strangers
        ]
        inner = {id(child) for each in alive for child in each.children()}
        self._models = [each for each in alive if id(each) not in inner]
        # A module that two models share is named after the larger one.
        self._models.sort(key=lambda each: (-len([*each.modules()]), _class_of(unwrapped(each))))
        for model in reversed(self._models):
            self._names.update(_paths(model, _class_of(unwrapped(model))))

    def members(self) -> Iterator[Member]:
        """Every parameter and buffer, once, in an order on which the ranks of a job agree."""
        if self._models is None:
            self.look()
        seen = set()
        for member in self._all_members():
            if id(member.tensor) not in seen and is_real(member.tensor):
                seen.add(id(member.tensor))
                yield member

    def _all_members(self) -> Iterator[Member]:
        for module in (each for model in self._models or [] for each in model.modules()):
            path = self._names.get(module, "")
            label = self.label(module)
            for name, weight in module.named_parameters(recurse=False):
                what = sketches.WEIGHT if id(weight) in self._trained else sketches.OTHER_WEIGHT
                yield Member(what, f"{path}.{name}", weight, label)
            for name, tensor in module.named_buffers(recurse=False):
                if name not in vars(module).get("_non_persistent_buffers_set", ()):
                    yield Member(sketches.BUFFER, f"{path}.{name}", tensor, label)
        for number, tensor in enumerate(self._trained.values()):
            yield Member(sketches.WEIGHT, f"parameter {number}", tensor, "")

    def label(self, module: nn.Module) -> str:
        """The module as a report shows it, such as "Net.head.1 (Linear)"."""
        path, kind = self._names.get(unwrapped(module), ""), _class_of(unwrapped(module))
        return kind if path in ("", kind) else f"{path} ({kind})"


def unwrapped(module: nn.Module) -> nn.Module:
    children = dict(module.named_children())
    is_of_torch = type(module).__module__.startswith("torch.")
    is_averaged = isinstance(module, torch.optim.swa_utils.AveragedModel)
    if is_of_torch and not is_averaged and len(children) == 1 and [*children][0] in _WRAPPED:
        return unwrapped(*children.values())
    return module


def without_wrappers(saved_name: str) -> str:
    *path, last = saved_name.split(".")
    return ".".join([*(step for step in path if step not in _WRAPPED), last])


def has_weights(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def _paths(module: nn.Module, path: str) -> Iterator[tuple[nn.Module, str]]:
    """Later pairs win, so a module that occurs twice gets its first path."""
    module = unwrapped(module)
    for name, child in reversed([*module.named_children()]):
        yield from _paths(child, f"{path}.{name}")
    yield module, path


def _class_of(module: nn.Module) -> str:
    return type(module).__name__.removeprefix("FSDP")  # `fully_shard` makes such a subclass
