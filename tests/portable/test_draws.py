"""torch's random operators, served from the stream."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from xpu_compile_enable.compare.observer import Measurer
from xpu_compile_enable.compare.subjects import Variant
from xpu_compile_enable.portable import stream
from xpu_compile_enable.recording import dispatch

COUNT = 40_000
DRAWS = {  # each with its mean and its deviation
    "rand": (lambda x: torch.rand(COUNT, device=x.device), 0.5, 12**-0.5),
    "uniform_": (lambda x: x.uniform_(-2, 4), 1, 3**0.5),
    "randn_like": (torch.randn_like, 0, 1),
    "normal": (lambda x: torch.normal(x + 2, 3), 3, 3),
    "bernoulli": (lambda x: torch.bernoulli(x / 5), 0.2, 0.4),
    "bernoulli_": (lambda x: x.bernoulli_(0.8), 0.8, 0.4),
    "dropout": (lambda x: F.dropout(x, 0.2), 1, 0.5),
    "randint": (lambda x: torch.randint(3, 6, [COUNT], device=x.device), 4, (2 / 3) ** 0.5),
    "randperm": (lambda x: torch.randperm(COUNT, device=x.device) / COUNT, 0.5, 12**-0.5),
    "exponential_": (lambda x: x.exponential_(2), 0.5, 0.5),
    "multinomial": (lambda x: torch.multinomial(x[:2], COUNT, True), 0.5, 0.5),
}


@pytest.fixture
def served(tmp_path):
    def served(function, *args, seed=0):
        torch.manual_seed(seed)
        with dispatch.recording(Measurer(tmp_path / "run", Variant())):
            return function(*args)

    return served


def test_the_words_are_those_of_splitmix64():
    first = stream.words(1234567, 0, 2, torch.device("cpu"))
    assert first.tolist() == [6457827717110365317, 3203168211198807973]


@pytest.mark.parametrize("name", DRAWS)
def test_each_device_draws_the_same_numbers_from_the_right_distribution(name, served, gpu):
    draw, mean, deviation = DRAWS[name]
    on_cpu, on_gpu = (served(draw, torch.ones(COUNT).to(each)).float() for each in ("cpu", gpu))
    torch.testing.assert_close(on_gpu.cpu(), on_cpu, rtol=0, atol=1e-5)
    assert on_cpu.mean().item() == pytest.approx(mean, abs=deviation / 50)
    assert on_cpu.std().item() == pytest.approx(deviation, rel=0.03)
    assert not torch.equal(on_cpu, served(draw, torch.ones(COUNT), seed=1))
    torch.manual_seed(0)
    assert not torch.equal(on_cpu, draw(torch.ones(COUNT)))


def test_the_layout_makes_no_difference_and_the_upper_bound_is_never_drawn(served):
    plain = served(torch.rand_like, torch.ones(2, 3, 4, 5))
    relaid = served(torch.rand_like, torch.ones(2, 3, 4, 5).to(memory_format=torch.channels_last))
    assert torch.equal(plain, relaid) and not relaid.is_contiguous()
    assert served(torch.rand_like, torch.ones(COUNT, dtype=torch.bfloat16)).max() < 1


@pytest.mark.skipif(torch.__version__ < "2.6", reason="the simulated XPU has no such generator")
def test_a_gpus_own_generator_draws_as_the_cpus_and_can_be_seeded_again(served, gpu):
    def draw(device):
        generator = torch.Generator(device)
        drawn = []
        for _ in range(2):
            generator.manual_seed(5)
            drawn += [torch.rand(3, device=device, generator=generator).tolist() for _ in range(2)]
        return drawn

    drawn = served(draw, gpu)
    assert drawn == served(draw, "cpu") and drawn[0] == drawn[2] != drawn[1]


def test_a_checkpoint_draws_its_mask_again(served):
    values = torch.ones(99, requires_grad=True)

    def run():
        output = checkpoint(lambda x: F.dropout(x * x), values, use_reentrant=False)
        output.sum().backward()
        return output

    assert torch.equal(served(run) != 0, values.grad != 0)
