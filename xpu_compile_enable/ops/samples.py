"""A call of a public function that reaches our operators, with its seeded inputs."""

from __future__ import annotations

import math
from typing import Callable, NamedTuple

import torch
from torch import Tensor


class Sample(NamedTuple):
    name: str
    function: Callable[..., Tensor]
    # Builds the inputs on the default device. Floating-point inputs are float32.
    inputs: Callable[[], tuple[Tensor, ...]]
    without: str = ""  # the name of a device on which torch lacks `function`, if there is one

    def placed(self, device: torch.device | str, dtype: torch.dtype) -> list[Tensor]:
        """Copies of the inputs on `device`, with float32 converted to `dtype`."""
        return [
            tensor.detach()
            .to(device, dtype if tensor.dtype == torch.float32 else None, copy=True)
            .requires_grad_(tensor.requires_grad)
            for tensor in self.inputs()
        ]

    def run(self, device: torch.device | str, dtype: torch.dtype = torch.float32) -> list[Tensor]:
        """The output, and then the gradient of each input that requires one."""
        inputs = self.placed(device, dtype)
        output = self.function(*inputs)
        if not (leaves := [tensor for tensor in inputs if tensor.requires_grad]):
            return [output]
        incoming = uniform(*output.shape, seed=99).to(output)
        return [output.detach(), *torch.autograd.grad(output, leaves, incoming)]


def _generator(seed: int) -> torch.Generator:
    return torch.Generator(torch.get_default_device()).manual_seed(seed)


def uniform(*shape: int, seed: int = 0, scale: float = 1) -> Tensor:
    """Values from -scale to scale that every float type holds exactly, so types can be compared."""
    values = (torch.rand(shape, generator=_generator(seed)) * 2 - 1) * scale
    return values.half().bfloat16().float()


def learned(*shape: int, seed: int = 0, scale: float = 1) -> Tensor:
    """As `uniform`, but the tensor requires a gradient."""
    return uniform(*shape, seed=seed, scale=scale).requires_grad_()


def integers(end: int, *shape: int, seed: int = 0) -> Tensor:
    return torch.randint(end, shape, generator=_generator(seed))


def of_shape(*shape: int) -> Callable[[], tuple[Tensor]]:
    """A `Sample.inputs` for a function that takes one tensor."""
    return lambda: (learned(*shape),)


def without_ties(*shape: int) -> Callable[[], tuple[Tensor]]:
    """As `of_shape`, with no ties, because devices differ in which of two equal maxima they take.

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
    """A `Sample.inputs` of two maps of `shape`, and `count` boxes, half of them on each map.

    A box's width and height lie in the range `sides`. The boxes are spread evenly, and reach up to
    `margin` past the edges. With a `spot`, all boxes start at that coordinate instead.
    """

    def inputs() -> tuple[Tensor, Tensor]:
        size = sides[0] + uniform(count, 2, seed=1).abs() * (sides[1] - sides[0])
        room = torch.tensor([shape[2], shape[1]]) + 2 * margin - size
        corner = uniform(count, 2, seed=2).abs() * room - margin
        if spot:
            corner = torch.full_like(corner, spot)
        corners = torch.cat([corner, corner + size], dim=1)
        if margin:  # only the small samples have one, and they must be exact in every float type
            corners = corners.bfloat16()
        images = torch.arange(count)[:, None] * 2 // count
        return learned(2, *shape), torch.cat([images, corners], dim=1).float()

    return inputs


SMALL_MAPS_AND_BOXES = maps_and_boxes((16, 17, 21), 24, (3, 13), margin=3)
