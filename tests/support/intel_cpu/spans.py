"""The stretches of memory that a launch's tensors cover."""

import ctypes


def _bounds(tensor):
    """From a tensor's first element to just past its last, whatever else its storage holds."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    length = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return tensor.data_ptr(), tensor.data_ptr() + length


class Spans:
    """Tensors that overlap share one span, so that each sees what is written through the other."""

    def __init__(self, tensors):
        self._spans = []
        for start, end in sorted(map(_bounds, tensors)):
            if self._spans and start < self._spans[-1][1]:
                self._spans[-1][1] = max(self._spans[-1][1], end)
            else:
                self._spans.append([start, end])

    def locate(self, tensor):
        """The number of the tensor's span, and the tensor's offset in it."""
        start, end = _bounds(tensor)
        return next(
            (number, start - first)
            for number, (first, last) in enumerate(self._spans)
            if first <= start and end <= last
        )

    def read(self):
        return [ctypes.string_at(start, end - start) for start, end in self._spans]

    def write(self, contents):
        for (start, _), data in zip(self._spans, contents, strict=True):
            ctypes.memmove(start, data, len(data))
