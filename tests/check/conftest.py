import linecache
import sys

import pytest
from support.checker import checker_in

from xpu_compile_enable.check.compare import compare
from xpu_compile_enable.recording.function import record_block


@pytest.fixture
def gpu(request):
    """The real GPU that --device names, or else the simulated one."""
    name = request.config.getoption("--device")
    return "xpu" if name == "cpu" else name


@pytest.fixture(params=["cpu", "gpu"])
def device(request, gpu):
    return gpu if request.param == "gpu" else "cpu"


@pytest.fixture
def record_of(tmp_path_factory):
    """The record of one call in this process."""

    def record_of(function, *args, **options):
        return record_block(lambda: function(*args), tmp_path_factory.mktemp("record"), **options)

    return record_of


@pytest.fixture
def difference_of(record_of):
    """The first difference between function(0) and function(1), or None."""

    def difference_of(function):
        return compare(*(record_of(function, run, fill=run) for run in (0, 1))).difference

    return difference_of


@pytest.fixture
def marked_line():
    """The number of the line that ends in "# here", in the test that asks."""

    def marked_line():
        test = sys._getframe(1).f_code
        lines = linecache.getlines(test.co_filename)[test.co_firstlineno - 1 :]
        found = next(i for i, line in enumerate(lines) if line.endswith("# here\n"))
        return test.co_firstlineno + found

    return marked_line


@pytest.fixture
def check(tmp_path):
    yield from checker_in(tmp_path)


@pytest.fixture(scope="module")
def shared_check(tmp_path_factory):
    """For tests that compare with one saved run."""
    yield from checker_in(tmp_path_factory.mktemp("shared"))
