"""Trained weights have outliers and cancellation that random weights lack."""

import pytest
import torch

import xpu_compile_enable as xce


@pytest.mark.slow
def test_fine_tuning_dinov2_gives_no_finding(audit, monkeypatch, gpu, deterministic):
    monkeypatch.setenv("USE_HUB_KERNELS", "0")  # or transformers downloads kernels for XPU
    transformers, samples = pytest.importorskip("transformers"), pytest.importorskip("skimage.data")
    try:
        model = transformers.AutoModel.from_pretrained("facebook/dinov2-small").to(gpu).train()
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    photo = torch.from_numpy(samples.astronaut()[::4, ::4]).permute(2, 0, 1) / 64 - 2
    optimizer = torch.optim.AdamW(model.encoder.layer[0].parameters(), lr=1e-5)
    xce.enable(devices=gpu, route="torch")

    def train():
        for in_bfloat16 in (False, True):
            with torch.autocast(gpu, torch.bfloat16, in_bfloat16):
                features = model(photo[None].to(gpu)).pooler_output
            features.float().square().mean().backward()
            optimizer.step()

    summary = audit(train)
    assert (summary.findings, summary.unchecked) == ([], {})
    assert summary.judged > 80


@pytest.mark.slow
@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_the_portable_mode_gives_no_finding(audit, monkeypatch, gpu, name):
    monkeypatch.setenv("USE_HUB_KERNELS", "0")
    transformers, samples = pytest.importorskip("transformers"), pytest.importorskip("skimage.data")
    model = transformers.AutoModel.from_pretrained(name).to(gpu).train()
    photo = torch.from_numpy(samples.astronaut()[::8, ::8]).permute(2, 0, 1) / 64 - 2
    optimizer = torch.optim.AdamW([*model.parameters()][:9], lr=1e-5, fused=True)
    xce.enable(portable=True)

    def train():
        for in_bfloat16 in (False, True):
            with torch.autocast(gpu, torch.bfloat16, in_bfloat16):
                features = model(torch.stack([photo, photo.mT]).to(gpu)).pooler_output
            features.float().square().mean().backward()
            optimizer.step()

    summary = audit(train)
    assert (summary.findings, summary.unchecked) == ([], {})
    assert summary.judged > 80
