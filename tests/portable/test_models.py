"""Whole models, through the scripts that also make the published figures."""

import json
import sys
from pathlib import Path

import pytest
import torch

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(torch.__version__ < "2.9", reason="the mode needs torch 2.9"),
]
BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def digests_of(run_python):
    def digests_of(*options, **variables):
        code = "import portable_bits; portable_bits.main()"
        result = run_python(code, env={"PYTHONPATH": str(BENCHMARKS), **variables}, args=options)
        return json.loads(result.stdout.splitlines()[-1])

    return digests_of


@pytest.mark.parametrize("library", ["transformers", "monai"])
def test_models_reach_the_same_weights_and_outputs_on_the_cpu_and_the_gpu(
    digests_of, library, device
):
    pytest.importorskip(library)
    chosen = ["--models", "basic_unet", "voxelmorph"] if library == "monai" else []
    options = *chosen, "--long-steps", "0"
    gpu = ["--device", "xpu", "--simulate"] if device == "cpu" else ["--device", device]
    on_the_gpu = digests_of(*gpu, *options, "--batches", "1", "3")
    plainest = {"ATEN_CPU_CAPABILITY": "default"}
    on_the_cpu = digests_of("--device", "cpu", *options, "--batches", "1", **plainest)
    assert len(on_the_cpu) >= (2 if chosen else 14)
    for name, found in on_the_cpu.items():
        assert on_the_gpu[name]["weights"] == found["weights"], name
        assert on_the_gpu[name].get("outputs", []) == found.get("outputs", []) * 2, name


def test_on_stock_an_output_depends_on_its_batch(digests_of):
    found = digests_of("--device", "cpu", "--stock", "--models", "crnn", "--long-steps", "0")
    assert len(set(found["crnn"]["outputs"])) > 1


@pytest.mark.parametrize("name", ["resnet18", "dinov2"])
def test_each_product_of_a_pretrained_model_is_near_float64(name, monkeypatch, device):
    for library in ("timm", "transformers", "skimage"):
        pytest.importorskip(library)
    monkeypatch.setattr(sys, "path", [str(BENCHMARKS), *sys.path])
    import portable_accuracy

    errors = portable_accuracy.errors(name, device, ("float32", "bfloat16"))
    assert len(errors["float32 portable"]) > 50 and max(errors["float32 portable"]) < 1e-5
    assert errors["float32 portable"] != errors["float32 stock"]
    assert max(errors["bfloat16 portable"]) < 1.01 * max(errors["bfloat16 stock"])
