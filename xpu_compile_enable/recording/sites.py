"""The line and the module that an operator belongs to, read from the stack.

Hooks on the modules would be simpler, but torch and Dynamo take other paths when there are hooks.
"""

from __future__ import annotations

import sys
import weakref
from types import FrameType
from typing import Callable

import torch

from ..hooks.callers import Owner, frames, module_of, owner_of
from ..records.events import Site
from . import _torch_private

# What a library computes while it is imported is no work of the script's, and happens only once.
IN_AN_IMPORT = Site(module="import")

_REMEMBERED_NODES = 2**17


class Sites:
    """Finds sites, and remembers that of each autograd node for when its backward runs."""

    def __init__(self, on_model: Callable[[torch.nn.Module], None] = lambda model: None) -> None:
        self._on_model = on_model  # gets each outermost module when it is first called
        self._paths: weakref.WeakKeyDictionary[torch.nn.Module, str] = weakref.WeakKeyDictionary()
        self._of_nodes: dict[int, tuple[int, Site]] = {}  # a ring, by the node's number
        self._next_node = _torch_private.next_node_number()
        self._last = Site()
        self._plumbing_files: set[str] = set()
        self.is_recomputing = False  # at the last site that was found

    def here(self) -> Site:
        node = _torch_private.running_autograd_node()
        site = self._from_stack()
        # A checkpoint runs forward code again during the backward pass.
        runs_forward = bool(site.module or (site.file and torch.is_grad_enabled()))
        self.is_recomputing = node is not None and runs_forward and _is_in_a_checkpoint()
        if node is not None and runs_forward and not site.file:
            outer = self._from_stack(past_backward=True)
            site = site._replace(file=outer.file, line=outer.line)
        elif node is not None and not runs_forward:
            number = _torch_private.node_number(node)
            known, forward = self._of_nodes.get(number % _REMEMBERED_NODES, (None, site))
            if known != number:  # a leaf's node has no forward
                forward = self._from_stack(past_backward=True)
            inner = forward.inner or (site.file and f"{site.file}:{site.line}")
            site = Site(forward.file, forward.line, forward.module, inner, node.name())
        self._remember(site)
        return site

    def passing(self) -> None:
        """Keep the line of an operator that is not recorded, since its backward may be."""
        if _torch_private.next_node_number() != self._next_node:
            self.here()

    def wrote(self, written: list[torch.Tensor], inputs: list[torch.Tensor]) -> None:
        """Keep the line of a write to a view, for the node that autograd adds afterwards."""
        to_view = len(written) == 1 and _torch_private.is_view(written[0])
        if to_view and torch.is_grad_enabled() and any(each.requires_grad for each in inputs):
            self._of_nodes[self._next_node % _REMEMBERED_NODES] = self._next_node, self._last
            self._next_node += 1

    def _remember(self, site: Site) -> None:
        # Autograd makes an operator's node just before it dispatches the operator.
        end = _torch_private.next_node_number()
        for number in range(self._next_node, end):
            self._of_nodes[number % _REMEMBERED_NODES] = number, site
        self._next_node, self._last = end, site

    def _from_stack(self, *, past_backward: bool = False) -> Site:
        user = library = None
        modules = []
        # This loop runs for each frame of each operator, so its constants are looked up once.
        module_call, backward_call = _torch_private.MODULE_CALL, _torch_private.BACKWARD_CALL
        plumbing = self._plumbing_files
        frame: FrameType | None = sys._getframe(2)
        while frame is not None:
            code = frame.f_code
            if code is module_call:
                modules.append(frame)
            elif code is backward_call and not past_backward:
                break
            elif user is None and code.co_filename not in plumbing:
                owner = owner_of(frame)
                if owner is Owner.USER:
                    user = frame
                elif owner is Owner.IMPORTER:
                    return IN_AN_IMPORT
                elif owner is Owner.PLUMBING:
                    plumbing.add(code.co_filename)
                elif library is None:
                    library = frame
            frame = frame.f_back
        module = self._path(modules[-1], modules[0]) if modules else ""
        if user is None:
            user, library = library, None
        if user is None:
            return Site(module=module)
        inner = f"{library.f_code.co_filename}:{library.f_lineno}" if library else ""
        return Site(user.f_code.co_filename, user.f_lineno or 0, module, inner)

    def _path(self, outermost: FrameType, innermost: FrameType) -> str:
        module = innermost.f_locals["self"]
        if known := self._paths.get(module):
            return known
        root = outermost.f_locals["self"]
        if root not in self._paths:
            self._on_model(root)
        self._paths[module] = type(module).__name__  # if it is not registered with the root
        for path, member in root.named_modules(prefix=type(root).__name__):
            kind = "" if member is root else f" ({type(member).__name__})"
            self._paths[member] = path + kind
        return self._paths[module]


def is_in_eval_mode() -> bool:
    """Whether the innermost module that is running is not training."""
    call = next((frame for frame in frames() if frame.f_code is _torch_private.MODULE_CALL), None)
    return call is not None and not call.f_locals["self"].training


def _is_in_a_checkpoint() -> bool:
    return any(module_of(frame) == "torch.utils.checkpoint" for frame in frames())
