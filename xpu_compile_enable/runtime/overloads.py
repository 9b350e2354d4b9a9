"""Lets one function serve an operator's functional, `out=` and in-place forms."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import torch
from torch import Tensor

from .._core import torch_private

Arguments = dict[str, Any]


@functools.cache
def forms_of(qualified_name: str) -> list[Form]:
    """The named overload, then its `out=` and in-place overloads that have their own kernels."""
    own = torch_private.schema_of(qualified_name)
    others = [*torch_private.schemas(own.name), *torch_private.schemas(f"{own.name}_")]
    forms = [
        Form(schema) for schema in others if schema != own and inputs_of(schema) == inputs_of(own)
    ]
    return [Form(own), *(form for form in forms if torch_private.has_kernel(form.name, "CPU"))]


def inputs_of(schema: Any) -> tuple[tuple[str, str], ...]:
    """The names and types of the inputs, which an operator's forms share."""
    return tuple((a.name, str(a.type)) for a in schema.arguments if not _is_out(a))


def _is_out(argument: Any) -> bool:
    return argument.kwarg_only and argument.alias_info is not None


class Form:
    """One overload of an operator: how to read a call's inputs, and where its results go."""

    def __init__(self, schema: Any) -> None:
        self.name = ".".join(filter(None, (schema.name, schema.overload_name)))
        inputs = [argument for argument in schema.arguments if not _is_out(argument)]
        self.names = [argument.name for argument in inputs]
        self.tensors = [place for place, a in enumerate(inputs) if "Tensor" in str(a.type)]
        self.takes_lists = any("List" in str(inputs[place].type) for place in self.tensors)
        self._defaults = tuple(a.default_value for a in inputs if not a.kwarg_only)
        self._keywords = [(a.name, a.default_value) for a in inputs if a.kwarg_only]
        self.outs = [argument.name for argument in schema.arguments if _is_out(argument)]
        self.results = len(schema.returns)
        self.in_place = schema.name.endswith("_") and not schema.name.endswith("__")
        self.writes = self.in_place or bool(self.outs)

    def inputs(self, args: tuple[Any, ...], kwargs: Arguments) -> tuple[Any, ...]:
        """Every input in the schema's order, with the defaults that the dispatcher leaves out."""
        if self.outs and "dtype" in self.names and kwargs.get("dtype") is None:
            kwargs = {**kwargs, "dtype": kwargs[self.outs[0]].dtype}  # as the stock kernels do
        args += self._defaults[len(args) :]
        return (
            args + tuple([kwargs.get(*pair) for pair in self._keywords]) if self._keywords else args
        )

    def targets(self, args: tuple[Any, ...], kwargs: Arguments) -> list[Tensor]:
        """The tensors that this call writes."""
        return [args[0]] if self.in_place else [kwargs[name] for name in self.outs]

    def deliver(self, results: Any, args: tuple[Any, ...], kwargs: Arguments) -> Any:
        """Write the functional form's results where this call wants them."""
        targets = self.targets(args, kwargs)
        for target, result in zip(targets, results if isinstance(results, tuple) else [results]):
            if target.shape != result.shape and any(target is argument for argument in args):
                raise RuntimeError(f"unsupported operation: {self.name} would resize its own input")
            if target is not result:
                self._write(target, result)
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _write(self, target: Tensor, result: Tensor) -> None:
        if (target.dtype, target.device) != (result.dtype, result.device):
            raise RuntimeError(
                f"{self.name} expected an out tensor of {result.dtype} on {result.device}, "
                f"but got {target.dtype} on {target.device}"
            )
        if target.shape != result.shape:
            if target.numel():
                shapes = f"{list(target.shape)} to {list(result.shape)}"
                warnings.warn(
                    f"An output with one or more elements was resized: {shapes}", stacklevel=1
                )
            target.resize_as_(result, memory_format=torch.preserve_format)
        target.copy_(result)
