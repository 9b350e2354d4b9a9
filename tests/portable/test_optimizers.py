"""The optimizers in each of their forms, GradScaler, and the steps of SyncBatchNorm."""

import io

import pytest
import torch
from support.portable import assert_same_bits, both_passes, rows_that_serve, stock
from torch import optim

pytestmark = pytest.mark.usefixtures("portable")
FUSED = [
    (optim.SGD, dict(momentum=0.9, nesterov=True, weight_decay=0.1)),
    (optim.SGD, dict(maximize=True)),
    (optim.Adam, dict(weight_decay=0.1, amsgrad=True)),
    (optim.AdamW, {}),
    (optim.Adagrad, dict(lr_decay=0.1, weight_decay=0.1)),
]
OTHERS = [
    "Adadelta", "Adafactor", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop",
]  # fmt: skip


def trained(kind, device="cpu", dtype=torch.float32, scaler=None, **options):
    weights = [(torch.arange(n * 20).view(n, 20) % 13 / 8).to(device, dtype) for n in (3, 30)]
    optimizer = kind([each.requires_grad_() for each in weights], lr=0.01, **options)
    for step in range(7):
        optimizer.zero_grad()
        loss = sum((each * (each - step)).sum() for each in weights)
        if scaler:
            scaler.scale(loss * (torch.inf if step == 2 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
        else:
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 50)
            optimizer.step()
    return [each.detach().cpu() for each in weights]


@pytest.mark.parametrize(("kind", "options"), FUSED)
def test_the_plain_foreach_and_fused_forms_reach_the_same_bits(kind, options):
    with rows_that_serve() as served:
        fused = trained(kind, fused=True, **options)
    assert any(name.startswith("_fused_") for name in served)
    assert_same_bits(fused, trained(kind, foreach=False, **options))
    if kind is not optim.Adagrad:  # torch's own foreach form takes other steps
        assert_same_bits(fused, trained(kind, foreach=True, **options))
    with stock():
        torch.testing.assert_close(fused, trained(kind, **options))
        # Not fused, since on the CPU, torch 2.9's fused SGD skips most elements in bfloat16.
        in_half = trained(kind, dtype=torch.bfloat16, **options)
    ours = trained(kind, dtype=torch.bfloat16, fused=True, **options)
    torch.testing.assert_close(ours, in_half, rtol=0, atol=0.08)


@pytest.mark.parametrize("name", OTHERS)
def test_the_default_form_is_the_same_on_every_device(name, gpu):
    kind = getattr(optim, name)
    assert_same_bits(trained(kind, gpu), on_the_cpu := trained(kind))
    with stock():
        torch.testing.assert_close(on_the_cpu, trained(kind))


@pytest.mark.parametrize("fused", [None, True])
def test_the_scaler_skips_an_overflow_and_grows_again(fused, gpu):
    def with_a_scaler(device):
        scaler = torch.amp.GradScaler(device, 1000, growth_interval=2)
        return trained(optim.AdamW, device, scaler=scaler, fused=fused), scaler.get_scale()

    (weights, scale), (on_the_gpu, _) = with_a_scaler("cpu"), with_a_scaler(gpu)
    assert_same_bits(on_the_gpu, weights)
    with stock():
        torch.testing.assert_close((weights, scale), with_a_scaler("cpu"))
    assert scale == 1000 * 2 / 2 * 2 * 2


def test_the_steps_of_sync_batch_norm_give_batch_norm_of_all_ranks():
    x, weight = torch.randn(5, 3, 4) + 2, torch.tensor([1.0, 2, 3])
    running = [torch.zeros(3), torch.ones(3)]

    def whole(x, weight):
        return torch.batch_norm(x, weight, weight.detach(), *expected, True, 0.1, 1e-5, False)

    with stock():
        expected = [each.clone() for each in running]
        output, of_x, of_weight = both_passes(
            whole, x.clone().requires_grad_(), weight.clone().requires_grad_()
        )
    grad = both_passes(torch.clone, x.clone().requires_grad_())[1]
    parts, grads, counts = x.split([2, 3]), grad.split([2, 3]), torch.tensor([8, 12])
    by_rank = map(torch.stack, zip(*[torch.batch_norm_stats(part, 1e-5) for part in parts]))
    stats = torch.batch_norm_gather_stats_with_counts(x, *by_rank, *running, 0.1, 1e-5, counts)
    reduced = [
        torch.batch_norm_backward_reduce(*pair, *stats, weight, True, True, True)
        for pair in zip(grads, parts)
    ]
    totals = [*map(sum, zip(*reduced))]
    torch.testing.assert_close(torch.batch_norm_elemt(x, weight, weight, *stats, 1e-5), output)
    actual = torch.batch_norm_backward_elemt(grad, x, *stats, weight, *totals[:2], counts)
    torch.testing.assert_close([actual, totals[2], *running], [of_x, of_weight, *expected])


def test_calls_of_a_list_that_share_a_tensor_run_in_order():
    x, y = torch.ones(3), torch.ones(3)
    torch._foreach_mul_([x, x], 3.0)
    torch._foreach_add_([x, y], [torch.ones(3), x])
    assert (x.tolist(), y.tolist()) == ([10] * 3, [11] * 3)


def test_only_a_scalar_of_the_cpu_may_join_tensors_of_a_gpu(gpu):
    scalars = [torch.ones((), device=gpu) for _ in range(2)]
    torch._foreach_mul_(scalars, torch.tensor(0.5))
    assert [each.item() for each in scalars] == [0.5, 0.5]
    with pytest.raises(RuntimeError, match="on the same device"):
        scalars[0] / torch.ones(3)


def test_a_checkpoint_of_a_gpu_resumes_on_the_cpu_to_the_bits_of_an_unbroken_run(gpu):
    def trained(device, steps, checkpoint=None):
        torch.manual_seed(steps)
        layers = torch.nn.Linear(20, 30), torch.nn.GELU(), torch.nn.Dropout(0.2)
        model = torch.nn.Sequential(*layers).to(device)
        optimizer = torch.optim.AdamW(model.parameters())
        if checkpoint:
            weights, moments, random = torch.load(io.BytesIO(checkpoint), map_location="cpu")
            model.load_state_dict(weights), optimizer.load_state_dict(moments)
            torch.set_rng_state(random)
        for _ in range(steps):
            optimizer.zero_grad()
            model(torch.randn(40, 20, device=device)).square().mean().backward()
            optimizer.step()
        state = model.state_dict(), optimizer.state_dict(), torch.get_rng_state()
        torch.save(state, file := io.BytesIO())
        return file.getvalue(), [*state[0].values()]

    start = trained("cpu", 0)[0]
    resumed = trained("cpu", 3, trained(gpu, 2, start)[0])
    assert_same_bits(resumed[1], trained(gpu, 5, start)[1])
