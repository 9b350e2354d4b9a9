import pytest
from support.comparing import Ours


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture(
    scope="session", params=["torch", pytest.param("triton", marks=pytest.mark.interpreted)]
)
def ours(request, device):
    """Our operators on each route. Triton runs in its interpreter unless --device names a GPU."""
    if request.param == "triton":
        pytest.importorskip("triton")
    return Ours(device, request.param)


@pytest.fixture(scope="session")
def plain(device):
    """Our operators on the route that needs no compiler, for what the routes share."""
    return Ours(device, "torch")
