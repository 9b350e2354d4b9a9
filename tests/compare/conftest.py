import gc

import pytest

from xpu_compile_enable.compare import functions, procedure, report


@pytest.fixture(autouse=True, scope="module")
def _scans_skip_what_was_there_before():
    """Each run looks through all objects for models, and this process holds a great many."""
    gc.collect(), gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def gpu(device):
    return device.replace("cpu", "xpu")


@pytest.fixture
def compared():
    """The JSON and the text for function(**first) and function(**second), in this process."""

    def compared(function, first=None, **second):
        subjects = (
            functions.subject(lambda options=options: function(**options), ())
            for options in (first or {}, {**(first or {}), **second})
        )
        comparison = procedure.compare(*subjects)
        text = " ".join(f"{report.text(comparison)} {comparison.problem}".split())
        return {**report.as_json(comparison), "text": text}

    return compared
