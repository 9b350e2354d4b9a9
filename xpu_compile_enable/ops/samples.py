"""A call of a public function that reaches our operators, with its seeded inputs."""

from __future__ import annotations

import math
from typing import Callable, NamedTuple

import torch
from torch import Tensor


class Sample(NamedTuple):
    name: str
    function: Callable[..., Tensor]
    # Built on the default device, in float32. Those that require a gradient get one.
    inputs: Callable[[], tuple[Tensor, ...]]
    without: str = ""  # a device on which torch has no such function

    def placed(self, device: torch.device | str, dtype: torch.dtype) -> list[Tensor]:
        """The inputs there, with `dtype` for each that is float32."""
        return [
            tensor.detach()
            .to(device, dtype if tensor.dtype == torch.float32 else None, copy=True)
            .requires_grad_(tensor.requires_grad)
            for tensor in self.inputs()
        ]

    def run(self, device: torch.device | str, dtype: torch.dtype = torch.float32) -> list[Tensor]:
        """The output, then each gradient."""
        inputs = self.placed(device, dtype)
        output = self.function(*inputs)
        if not (leaves := [tensor for tensor in inputs if tensor.requires_grad]):
            return [output]
        incoming = uniform(*output.shape, seed=99).to(output)
        return [output.detach(), *torch.autograd.grad(output, leaves, incoming)]


def _generator(seed: int) -> torch.Generator:
    return torch.Generator(torch.get_default_device()).manual_seed(seed)


def uniform(*shape: int, seed: int = 0, scale: float = 1) -> Tensor:
    """From -scale to scale. Every float type holds these values, so all compute the same thing."""
    values = (torch.rand(shape, generator=_generator(seed)) * 2 - 1) * scale
    return values.half().bfloat16().float()


def learned(*shape: int, seed: int = 0, scale: float = 1) -> Tensor:
    return uniform(*shape, seed=seed, scale=scale).requires_grad_()


def integers(end: int, *shape: int, seed: int = 0) -> Tensor:
    return torch.randint(end, shape, generator=_generator(seed))


def of_shape(*shape: int) -> Callable[[], tuple[Tensor]]:
    """The inputs of a function that takes one tensor."""
    return lambda: (learned(*shape),)


def without_ties(*shape: int) -> Callable[[], tuple[Tensor]]:
    """As `of_shape`, for a maximum: devices differ in which of two equal values they take.

    Any 1,024 values in a row are distinct, in every float type.
    """

    def inputs() -> tuple[Tensor]:
        code = torch.arange(math.prod(shape)) * 389 % 1024
        return (((128 + code % 128) / 256 / 2 ** (code // 128)).view(shape).requires_grad_(),)

    return inputs


def maps_and_boxes(
    shape: tuple[int, int, int],
    count: int,
    sides: tuple[float, float],
    margin: float = 0,
    spot: float = 0,
) -> Callable[[], tuple[Tensor, Tensor]]:
    """Two maps, with half of the boxes lying evenly in each, or up to `margin` past its edges.

    With a `spot`, they all start at that coordinate.
    """

    def inputs() -> tuple[Tensor, Tensor]:
        size = sides[0] + uniform(count, 2, seed=1).abs() * (sides[1] - sides[0])
        room = torch.tensor([shape[2], shape[1]]) + 2 * margin - size
        corner = uniform(count, 2, seed=2).abs() * room - margin
        if spot:
            corner = torch.full_like(corner, spot)
        corners = torch.cat([corner, corner + size], dim=1)
        if margin:  # the small samples, which run in every float type
            corners = corners.bfloat16()
        images = torch.arange(count)[:, None] * 2 // count
        return learned(2, *shape), torch.cat([images, corners], dim=1).float()

    return inputs


SMALL_MAPS_AND_BOXES = maps_and_boxes((16, 17, 21), 24, (3, 13), margin=3)
