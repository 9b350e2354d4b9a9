"""Code that runs on a GPU runs on the simulator, or is told that the simulator is the limit."""

import copy
from pathlib import Path

import pytest
import torch
from torch import nn


def assert_as_on_the_cpu(function):
    torch.testing.assert_close(function("xpu"), function("cpu"), check_device=False)


def gradient_penalty(x):
    (gradient,) = torch.autograd.grad((x * 2).abs().square().sum(), x, create_graph=True)
    return torch.autograd.grad(gradient.sum(), x)


@pytest.mark.parametrize(
    "derive",
    [
        lambda x: torch.autograd.grad((x * 2).sgn().sum(), x),
        lambda x: torch.func.jvp(lambda y: y * x + x, (x,), (x,)),
        gradient_penalty,
    ],
    ids=["sgn", "forward mode", "gradient penalty"],
)
def test_derivatives_that_use_zero_tensors(xpu, derive):
    values = torch.randn(3)
    assert_as_on_the_cpu(lambda device: derive(values.to(device).requires_grad_()))


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers_train(xpu, kind, bias):
    layer = kind(3, 4, num_layers=2, bias=bias, bidirectional=True).double()
    steps = torch.randn(5, 2, 3).double()

    def run(device):
        moved = copy.deepcopy(layer).to(device)
        output, state = moved(steps.to(device))
        loss = output.sin().sum() + state[-1].cos().sum()
        return output, state, torch.autograd.grad(loss, list(moved.parameters()))

    assert_as_on_the_cpu(run)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_lstm_predicts(xpu, mode):
    layer, steps = nn.LSTM(3, 4), torch.randn(5, 2, 3)

    def run(device):
        moved = copy.deepcopy(layer).to(device)
        with mode():
            output, _ = moved(steps.to(device))
        assert not output.requires_grad
        return output

    assert_as_on_the_cpu(run)


def test_a_transformer_predicts_on_a_padded_batch(xpu):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()
    batch, padding = torch.randn(2, 3, 4), torch.tensor([[0, 0, 1], [0, 0, 0]]).bool()

    @torch.no_grad()
    def run(device):
        return model.to(device)(batch.to(device), src_key_padding_mask=padding.to(device))[~padding]

    assert_as_on_the_cpu(run)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="Intel runs it on the CPU before")
def test_an_out_argument_takes_a_type_that_the_cpu_lacks(xpu):
    out = torch.empty(0, dtype=torch.half, device=xpu)
    volume = torch.arange(8, dtype=torch.half, device=xpu).view(1, 2, 2, 2)
    assert torch.ops.aten.avg_pool3d.out(volume, [2] * 3, out=out) is out
    assert out.flatten().tolist() == [3.5]


@pytest.mark.parametrize("module", ["xpu", "accelerator"])
def test_memory_statistics_follow_the_tensors(xpu, module):
    memory = getattr(torch, module, None)
    if not hasattr(memory, "memory_allocated"):
        pytest.skip(f"this torch has no memory statistics in torch.{module}")
    memory.reset_peak_memory_stats()
    before = memory.memory_allocated()
    tensor = torch.zeros(2**20, device=xpu).resize_(2**21)
    view = tensor[1:].add_(1)
    del tensor
    assert memory.memory_allocated() == memory.memory_reserved() == before + 2**23
    del view
    assert memory.memory_allocated() == before
    assert memory.max_memory_allocated() >= before + 2**23
    memory.reset_peak_memory_stats()
    assert memory.max_memory_allocated() == before


def test_a_side_stream_is_current_inside_its_block(xpu):
    default, side = torch.xpu.current_stream(), torch.xpu.Stream()
    weight = torch.ones(2, device=xpu, requires_grad=True)
    side.wait_stream(default)
    with torch.xpu.stream(side):
        assert torch.xpu.current_stream() == side != default
        loss = (weight * 3).sum()
    default.wait_event(side.record_event())
    loss.record_stream(default)
    loss.backward()
    assert (torch.xpu.current_stream(), weight.grad.tolist()) == (default, [3, 3])


def test_events_tell_which_came_first(xpu):
    start, end = torch.xpu.Event(enable_timing=True), torch.xpu.Event(enable_timing=True)
    start.record()
    end.record(torch.xpu.Stream())
    end.synchronize()
    assert end.query()
    assert start.elapsed_time(end) == -end.elapsed_time(start) > 0


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.to_sparse_csr(),
        lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
        lambda x: torch.batch_norm_stats(x, 0.1),
        lambda x: x.to(torch.uint16).neg(),
        lambda x: torch.xpu.default_generators[0].get_offset(),
        lambda x: torch._C._xpu_memorySnapshot(None),
    ],
    ids=["compressed", "quantized", "GPU-only operator", "type", "offset", "native function"],
)
def test_what_it_cannot_do_blames_the_simulator(xpu, call):
    with pytest.raises((RuntimeError, AttributeError), match="[Tt]he simulated XPU"):
        call(torch.ones(2, 2, device=xpu))


@pytest.mark.slow
def test_torchs_own_samples_give_what_the_cpu_gives(xpu, run_python):
    program = (Path(__file__).parent / "compare_with_cpu.py").read_text()
    result = run_python(program, env={"XPU_COMPILE_ENABLE": "0"}, args=["2", "float64"])
    *differences, matched = result.stdout.splitlines()
    assert differences == []
    assert int(matched) > 1000
