import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support.comparing import assert_close, leaf, noise, serves

pytestmark = serves("_ctc_loss_backward")


@settings(max_examples=50)
@given(
    data=st.data(),
    blank=st.integers(0, 3),
    padded=st.booleans(),
    tensor_lengths=st.booleans(),
    zero_infinity=st.booleans(),
    reduction=st.sampled_from(["none", "mean"]),
    index_dtype=st.sampled_from([torch.int64, torch.int32]),
)
def test_matches_the_stock_kernel(
    ours, data, blank, padded, tensor_lengths, zero_infinity, reduction, index_dtype
):
    """Targets may be empty, repeat a label, or be too long for their frames."""
    label = st.sampled_from([c for c in range(4) if c != blank])
    sequences = data.draw(st.lists(st.lists(label, max_size=5), min_size=1, max_size=3))
    steps = data.draw(st.sampled_from([3, 18]))
    lengths = [[data.draw(st.integers(1, steps)) for _ in sequences], list(map(len, sequences))]
    if padded:
        targets = torch.tensor([row + [-7] * (6 - len(row)) for row in sequences])
    else:
        targets = torch.tensor([*sum(sequences, [])], dtype=torch.int64)

    def loss(scores, targets):
        given = [torch.tensor(part) for part in lengths] if tensor_lengths else lengths
        return F.ctc_loss(scores.log_softmax(2), targets, *given, blank, reduction, zero_infinity)

    scores = leaf(noise(steps, len(sequences), 4))
    ours.assert_matches_stock(loss, scores, targets.to(index_dtype))


@pytest.mark.parametrize("shape", [(), (1, 1)])
def test_tensor_lengths_of_any_shape(plain, shape):
    """Under torch.func or a dispatch mode, the unbatched form hands its scalars on as they are."""

    def loss(scores):
        # CUDA's stock forward takes them only on its own device.
        where = scores.device if scores.is_cuda else "cpu"
        lengths = (torch.full(shape, length, device=where) for length in (7, 2))
        targets = torch.tensor([[1, 2]], device=scores.device)
        return torch.ops.aten._ctc_loss.Tensor(scores.log_softmax(2), targets, *lengths)[0]

    plain.serving("_ctc_loss_backward.Tensor").assert_matches_stock(loss, leaf(noise(7, 1, 4)))


def test_two_steps_and_one_label(ours_on_a_gpu):
    scores = torch.zeros(2, 1, 2, device=ours_on_a_gpu.device, requires_grad=True)
    with ours_on_a_gpu.running():
        loss = F.ctc_loss(scores.log_softmax(2), scores.new_ones(1, 1).long(), [2], [1])
        loss.backward()
    assert loss.item() == pytest.approx(0.28768, abs=1e-5)
    assert_close(scores.grad[:, 0], torch.tensor([[1 / 6, -1 / 6]] * 2))
