"""Hypothesis strategies for maps and the boxes on them."""

import torch
from hypothesis import strategies as st

from .comparing import leaf, noise


def relaid(tensor, layout):
    """The same values, laid out differently in memory."""
    if layout == "channels_last":
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    if layout == "strided":
        return torch.stack([tensor, -tensor], dim=-1)[..., 0]
    return tensor


layouts = st.sampled_from(["contiguous", "channels_last", "strided"])
bin_counts = st.tuples(st.integers(1, 4), st.integers(1, 5))
scales = st.sampled_from([1.0, 0.5, 0.3])


@st.composite
def maps_and_boxes(draw, planes=1, dtype=torch.float64):
    """Boxes inside, across the edge, outside, empty and reversed, in no order, or none."""
    images, height, width = (
        draw(st.integers(1, 3)),
        draw(st.integers(1, 11)),
        draw(st.integers(1, 19)),
    )
    maps = noise(images, planes * draw(st.integers(1, 3)), height, width, dtype=dtype)
    # Quarters land samples exactly on pixels and edges, where the rules change.
    coordinate = st.integers(-24, 100).map(lambda n: n / 4) | st.floats(-6, 25, width=32)
    box = st.tuples(st.integers(0, images - 1), coordinate, coordinate, coordinate, coordinate)
    rows = draw(st.lists(box, max_size=4))
    if draw(st.integers(0, 3)):
        rows = [(n, min(a, c), min(b, d), max(a, c), max(b, d)) for n, a, b, c, d in rows]
    return leaf(relaid(maps, draw(layouts))), torch.tensor(rows, dtype=dtype).view(-1, 5)


def scattered_boxes(count, images, height, width, dtype=torch.float64):
    """Ordinary boxes, whose coordinates every float type holds exactly."""
    generator = torch.Generator().manual_seed(count)
    corners = torch.rand(count, 2, 2, generator=generator) * torch.tensor([width, height])
    corners = corners.sort(dim=1).values.flatten(1).bfloat16()
    return torch.cat([torch.arange(count)[:, None] % images, corners], dim=1).to(dtype)
