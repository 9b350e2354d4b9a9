"""hash_storage keeps working on XPU, which the is_compile_supported patch alone would break."""

import hashlib

import pytest
import torch
from support.triton_presence import pretend_triton
from torch.utils import _content_store
from torch.utils._content_store import ContentStoreReader, ContentStoreWriter, hash_storage

import xpu_compile_enable as xce

UPSTREAM_HAS_IT = torch.__version__ >= "2.7"
before_the_fix = pytest.mark.skipif(UPSTREAM_HAS_IT, reason="upstream has the fix")


def state():
    return next(patch.state for patch in xce.status() if patch.name == "hash_storage")


@before_the_fix
def test_the_first_patch_alone_breaks_it(xpu, monkeypatch):
    pretend_triton(monkeypatch, True)
    xce.enable(skip="hash_storage")
    with pytest.raises(AssertionError, match="unhandled device type xpu"):
        hash_storage(torch.ones(3, device=xpu).untyped_storage())


@before_the_fix
@pytest.mark.parametrize("triton", [False, True])
def test_hashes_stay_what_they_were(xpu, monkeypatch, triton):
    pretend_triton(monkeypatch, triton)
    storage = torch.tensor([1, 2, 3], dtype=torch.uint8, device=xpu).untyped_storage()
    stock = hash_storage(storage)
    xce.enable()
    assert state() == "active"
    assert hash_storage(storage) == stock == hashlib.sha1(bytes([1, 2, 3])).hexdigest()


@before_the_fix
def test_a_content_store_takes_xpu_tensors(xpu, monkeypatch, tmp_path):
    pretend_triton(monkeypatch, True)
    xce.enable()
    ContentStoreWriter(str(tmp_path)).write_tensor("x", torch.arange(5.0, device=xpu))
    assert ContentStoreReader(str(tmp_path)).read_tensor("x", device="cpu").tolist() == [*range(5)]


@before_the_fix
def test_the_cpu_keeps_its_compiled_hash(monkeypatch):
    monkeypatch.setattr(_content_store, "hash_storage_kernel", torch.sum)  # spares Inductor's build
    xce.enable()
    assert hash_storage(torch.tensor([7], dtype=torch.int32).untyped_storage()) == "00000007" * 5


@pytest.mark.skipif(not UPSTREAM_HAS_IT, reason="upstream lacks the fix")
@pytest.mark.parametrize("version", [torch.__version__, "2.7.0a0"], ids=["by range", "by probe"])
def test_upstreams_fix_is_left_alone(monkeypatch, version):
    stock = _content_store.hash_storage
    monkeypatch.setattr(torch, "__version__", version)
    xce.enable()
    assert state() == "not-needed"
    assert _content_store.hash_storage is stock
