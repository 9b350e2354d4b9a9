"""torch.xpu, torch.accelerator and random numbers on the simulated XPU."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import DefaultDeviceType, checkpoint


def test_torch_xpu_describes_one_device(xpu):
    assert torch.xpu.is_available()
    assert torch.xpu.device_count() == 1
    assert torch.xpu.get_device_name() == "Simulated XPU"
    assert torch.xpu.is_bf16_supported()
    with torch.xpu.device(0), torch.xpu.stream(torch.xpu.current_stream()):
        assert torch.xpu.current_device() == 0
        assert torch.xpu.current_stream().device == torch.device("xpu:0")
    torch.xpu.current_stream().synchronize()
    torch.xpu.synchronize()
    torch.xpu.empty_cache()


@pytest.mark.skipif(not hasattr(torch, "accelerator"), reason="torch.accelerator came in 2.6")
def test_it_is_the_accelerator(xpu):
    assert torch.accelerator.is_available()
    assert torch.accelerator.current_accelerator().type == "xpu"
    assert torch.accelerator.device_count() == 1
    assert torch.accelerator.current_stream().device == torch.device("xpu:0")
    torch.accelerator.synchronize()
    if hasattr(torch.accelerator, "empty_cache"):
        torch.accelerator.empty_cache()
    if hasattr(torch.accelerator, "empty_host_cache"):
        torch.accelerator.empty_host_cache()


@pytest.mark.skipif(torch.__version__ < "2.7", reason="earlier DataLoaders pin for CUDA only")
def test_a_data_loader_pins_memory(xpu):
    data = torch.arange(4.0)
    (batch,) = torch.utils.data.DataLoader(data, batch_size=4, pin_memory=True)
    assert (batch.is_pinned(), data.is_pinned()) == (True, False)
    assert batch.to(xpu, non_blocking=True).tolist() == data.tolist()


def draw():
    ones = torch.ones(64, device="xpu")
    draws = torch.randn_like(ones), torch.randperm(64, device="xpu"), F.dropout(ones)
    return [values.tolist() for values in draws]


@pytest.mark.parametrize(
    "seed", [torch.manual_seed, torch.xpu.manual_seed, torch.xpu.manual_seed_all]
)
def test_seeds_decide_the_draws(xpu, seed):
    seed(1)
    first, second = draw(), draw()
    seed(1)
    assert draw() == first
    assert all(a != b for a, b in zip(first, second))


def test_the_device_has_its_own_random_state(xpu):
    cpu_state, xpu_state = torch.get_rng_state(), torch.xpu.get_rng_state()
    first = draw()
    assert torch.equal(torch.get_rng_state(), cpu_state)
    torch.xpu.set_rng_state(xpu_state)
    assert draw() == first


def test_fork_rng_restores_the_state(xpu):
    with torch.random.fork_rng(device_type="xpu"):
        forked = draw()
    assert draw() == forked


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_replays_dropout(xpu, use_reentrant, monkeypatch):
    if torch.__version__ < "2.5":  # Its checkpointing restores the state to CUDA, on any device.
        monkeypatch.setattr(DefaultDeviceType, "_default_device_type", "xpu")
    ones = torch.ones(64, device=xpu, requires_grad=True)
    result = checkpoint(F.dropout, ones, use_reentrant=use_reentrant)
    result.sum().backward()
    assert torch.equal(ones.grad, result)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="earlier builds need XPU support for this")
def test_a_generator_is_independent_of_the_default_one(xpu):
    state = torch.xpu.get_rng_state()
    first, second = (
        torch.rand(8, device=xpu, generator=torch.Generator(xpu).manual_seed(3)) for _ in range(2)
    )
    assert torch.equal(first, second)
    assert torch.equal(torch.xpu.get_rng_state(), state)


def test_a_cpu_generator_is_refused(xpu):
    with pytest.raises(RuntimeError, match="Expected a 'xpu' device type for generator"):
        torch.rand(1, device=xpu, generator=torch.Generator())
