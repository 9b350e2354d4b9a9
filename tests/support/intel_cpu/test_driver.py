"""Intel's compiled kernels run on the CPU runtime, and one that leaves its tensors is caught."""

from __future__ import annotations

import importlib.metadata

import pytest
import torch

try:
    importlib.metadata.version("triton-xpu")
except importlib.metadata.PackageNotFoundError:
    pytest.skip("needs Intel's Triton", allow_module_level=True)

from support import intel_cpu

driver = intel_cpu.install()

import triton  # noqa: E402
import triton.language as tl  # noqa: E402


@triton.jit(do_not_specialize=["count", "read_at", "write_at"])
def copy(source, target, count, read_at, write_at, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + read_at + index, index < count)
    tl.store(target + write_at + index, values, index < count)


@triton.jit
def double(source, target, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    tl.store(target + index, tl.load(source + index) * 2)


@triton.jit
def running_sums(rows, sums, totals, BLOCK: tl.constexpr):
    row = (tl.program_id(2) * 2 + tl.program_id(1)) * 2 + tl.program_id(0)
    index = row * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(rows + index)
    tl.store(sums + index, tl.cumsum(values, 0))
    tl.store(totals + row, tl.sum(values))


@triton.jit
def reverse_through_alias(written, read, result, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    tl.store(written + 1 + index, index)
    tl.debug_barrier()
    tl.store(result + index, tl.load(read + BLOCK - 1 - index))


@triton.jit
def accumulate(values, sums, maxima, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(sums + index % 4, tl.load(values + index), sem="relaxed")
    tl.atomic_max(maxima + index % 4, tl.load(values + index))


@triton.jit
def store(target, value):
    tl.store(target, value)


def numbers(count):
    return torch.arange(count, dtype=torch.float32, device="xpu")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_each_float_type_with_aligned_loads_from_an_odd_length(dtype):
    source = torch.randn(1025, device="xpu").to(dtype)
    target = torch.zeros_like(source)
    double[(1,)](source, target, 1024)
    assert torch.equal(target[:-1], source[:-1] * 2)


@pytest.mark.parametrize("lanes", [16, 32])
def test_sub_groups_share_local_memory_on_a_3d_grid(lanes):
    rows = torch.randint(99, (8, 256), device="xpu", dtype=torch.int32)
    sums, totals = torch.empty_like(rows), rows.new_empty(8)
    compiled = running_sums[(2, 2, 2)](rows, sums, totals, 256, threads_per_warp=lanes)
    assert (compiled.metadata.threads_per_warp, compiled.metadata.shared > 0) == (lanes, True)
    assert (sums.tolist(), totals.tolist()) == (rows.cumsum(1).tolist(), rows.sum(1).tolist())


def test_a_barrier_orders_two_arguments_that_share_memory():
    memory, result = numbers(129), numbers(128)
    reverse_through_alias[(1,)](memory, memory[1:], result, 128)
    assert torch.equal(result, numbers(128).flip(0))


@pytest.mark.parametrize(("dtype", "limit"), [(torch.int32, 2**15), (torch.int64, 2**47)])
def test_integer_atomics(dtype, limit):
    values = torch.randint(-limit, limit, (8192, 4), device="xpu", dtype=dtype)
    sums, maxima = values.new_zeros(2, 4)
    accumulate[(256,)](values, sums, maxima, 128)
    assert (sums.tolist(), maxima.tolist()) == (values.sum(0).tolist(), values.amax(0).tolist())


@pytest.mark.parametrize(
    ("kind", "value", "dtype"),
    [
        ("i1", True, torch.bool),
        ("i1", False, torch.bool),
        ("i32", -7, torch.int32),
        ("i64", -(2**40) - 1, torch.int64),
        ("u64", 2**63 + 1, torch.uint64),
        ("fp32", 0.375, torch.float32),
    ],
)
def test_scalars(kind, value, dtype):
    target = torch.tensor(not value, device="xpu").to(dtype)
    compiled = store[(1,)](target, value)
    assert (compiled.src.signature["value"], target.item()) == (kind, value)


def test_a_float64_scalar():
    # This Triton's JIT passes every float as float32, whatever its annotation.
    source = triton.compiler.ASTSource(store, {"target": "*fp64", "value": "fp64"})
    target = numbers(1).double()
    triton.compile(source)[(1, 1, 1)](target, 0.1)
    assert target.item() == 0.1


@pytest.mark.parametrize("view", [False, True], ids=["whole", "view"])
@pytest.mark.parametrize(
    ("read_at", "write_at", "where"),
    [(1, 0, "past the end"), (0, 1, "past the end"), (-1, 0, "before the"), (0, -1, "before the")],
)
def test_an_overrun_by_one_element_fails_and_names_the_kernel(read_at, write_at, where, view):
    source, target = (numbers(20)[4:9] if view else numbers(5) for _ in range(2))
    with pytest.raises(AssertionError, match=f"Kernel copy died of SIGSEGV.*{where}"):
        copy[(1,)](source, target, 5, read_at, write_at, 128)


def test_a_distant_overrun_fails_and_the_next_launch_works():
    source, target = numbers(5) + 1, numbers(5)
    with pytest.raises(AssertionError, match="Kernel copy died of SIGSEGV"):
        copy[(1,)](source, target, 5, 2**30, 0, 128)
    copy[(1,)](source, target, 5, 0, 0, 128)
    assert torch.equal(target, source)


def test_empty_tensors_and_grids():
    empty, target = numbers(0), numbers(5)
    copy[(1,)](empty, target, 0, 0, 0, 128)
    copy[(0,)](empty, target, 5, 0, 0, 128)
    assert torch.equal(target, numbers(5))


def test_a_compiled_kernel_launches_without_the_jit_and_is_recorded():
    memory = numbers(16)
    compiled = copy[(1,)](memory, memory[8:], 2, 0, 0, 128)
    before = len(driver.launched)
    compiled[(1, 1, 1)](memory[4:7], memory[12:], 3, 0, 1, 128)
    assert memory[8:].tolist() == [0, 1, 10, 11, 12, 4, 5, 6]
    assert driver.launched[before:] == ["copy"]
    assert driver.binaries[compiled.hash] == ("copy", compiled.asm["spv"])


@pytest.mark.parametrize(
    ("change", "block", "message"),
    [
        (lambda tensor: tensor[1:], 128, "source .* multiple of 16"),
        (torch.Tensor.half, 128, r"source .* compiled as \*fp32"),
        (torch.Tensor.cpu, 128, "source .* not an xpu tensor"),
        (torch.Tensor.data_ptr, 128, "source .* not an xpu tensor"),
        (torch.clone, 64, "BLOCK .* compiled as 128"),
    ],
)
def test_a_launch_that_does_not_fit_the_compiled_kernel_is_refused(change, block, message):
    source, target = numbers(5), numbers(5)
    compiled = copy[(1,)](source, target, 2, 0, 0, 128)
    with pytest.raises(ValueError, match=message):
        compiled[(1, 1, 1)](change(source), target, 2, 0, 0, block)
