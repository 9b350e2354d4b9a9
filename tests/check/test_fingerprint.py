"""No miss: any change of a tensor's bits or of their order changes its fingerprint."""

import itertools

import pytest
import torch

from xpu_compile_enable.recording import fingerprint as module


def number(tensor):
    return int(module.fingerprint(tensor))


@pytest.fixture(params=["whole", "in pieces"])
def _piece_size(request, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(module, "_PIECE", 4)


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.int64, torch.complex64], ids=str
)
@pytest.mark.usefixtures("_piece_size")
def test_every_flipped_bit_shows(device, dtype):
    zeros = torch.zeros(5 * dtype.itemsize, dtype=torch.uint8)
    found = {number(zeros.view(dtype).to(device))}
    for byte, bit in itertools.product(range(len(zeros)), range(8)):
        flipped = zeros.clone()
        flipped[byte] = 1 << bit
        found.add(number(flipped.view(dtype).to(device)))
    assert len(found) == 1 + 8 * len(zeros)


@pytest.mark.usefixtures("_piece_size")
def test_every_order_and_every_choice_of_signs_shows(device):
    values = torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0])
    orders = [values[list(order)] for order in itertools.permutations(range(5))]
    signs = [values * torch.tensor(each) for each in itertools.product([1, -1], repeat=5)][1:]
    assert len({number(each.to(device)) for each in orders + signs}) == 120 + 31


def test_a_swap_between_two_pieces_of_a_large_tensor_shows(device):
    values = torch.zeros(2, module._PIECE, dtype=torch.bool)
    values[0, 7] = True
    assert number(values.to(device)) != number(values.flip(0).to(device))


@pytest.mark.usefixtures("_piece_size")
def test_strides_and_the_rest_of_the_storage_do_not_count(device):
    values = torch.randn(2, 3, 4, 5, device=device)
    assert number(values) == number(values.contiguous(memory_format=torch.channels_last))
    assert number(values[1, :, 1::2]) == number(values[1, :, 1::2].clone())
    assert number(values[:1].expand(2, 3, 4, 5)) == number(values[:1].repeat(2, 1, 1, 1))
    assert number(values.long()[0, 0, :1, 1]) == number(values[0, 0, 0, 1].long())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "convert",
    [
        torch.Tensor.to_sparse,
        torch.Tensor.to_sparse_csr,
        torch.Tensor.to_sparse_csc,
        torch.Tensor.to_mkldnn,
        lambda tensor: torch.nested.as_nested_tensor(list(tensor)),
        lambda tensor: torch.complex(tensor, tensor).conj(),
    ],
)
def test_other_layouts_are_read(convert):
    assert number(convert(torch.eye(3))) == number(convert(torch.eye(3)))
    assert number(convert(torch.eye(3))) != number(convert(torch.eye(3).flip(0)))


def test_a_tensor_without_memory_is_not_read():
    freed = torch.ones(100)[50:]
    freed.untyped_storage().resize_(0)
    assert number(freed) == number(torch.empty(0)) == 0


@pytest.mark.parametrize("size", [(), (3, 5), (module._PIECE,)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_a_rough_fingerprint_shows_a_change_in_any_tensor(size, dtype, device):
    tensors = [torch.ones(size, dtype=dtype, device=device) for _ in range(2)] + [torch.ones(())]
    found = {int(module.rough_fingerprint(tensors))}
    for tensor in tensors:
        tensor.view(-1)[-1] *= 1.25
        found.add(int(module.rough_fingerprint(tensors)))
    assert len(found) == 4


def test_a_postponed_fingerprint_is_that_of_the_values_at_the_time(gpu):
    makers = [
        lambda: torch.randn((), device=gpu),
        lambda: torch.randn(3, 5, device=gpu).t(),
        lambda: torch.randn(1, 6, device=gpu)[:, 2],
        lambda: torch.randn(1, 2, 3, 3, device=gpu).to(memory_format=torch.channels_last),
        lambda: torch.rand(7, device=gpu) > 0.5,
        lambda: torch.randn(2, dtype=torch.complex64, device=gpu).conj(),
        lambda: torch.randn(2, dtype=torch.complex64, device=gpu).conj().imag,
    ]
    tensors = [make() for make in makers * 3]
    expected = [[number(tensor)] for tensor in tensors]
    found = [module.fingerprints_to_fetch([tensor]) for tensor in tensors]
    assert {type(each) for (each,) in found} == {module.Postponed}
    for tensor in tensors:
        tensor.zero_()
    module.fetch(found)
    assert found == expected
