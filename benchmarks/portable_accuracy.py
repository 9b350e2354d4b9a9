"""How far is each product and convolution of a pretrained model's step from float64?

The figure is the error's norm over the result's. In half precision, the exact result is that of the
float32 operands, which autocast would round for both the portable mode and stock.
"""

from __future__ import annotations

import collections
import statistics
from typing import Any

import skimage.data
import timm
import torch
import transformers
from measuring import parser_for, save
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import xpu_compile_enable as xce

aten = torch.ops.aten
PRODUCTS = (aten.mm, aten.bmm, aten.addmm, aten.convolution, aten.convolution_backward)
DTYPES = ("float32", "bfloat16", "float16")
TEXT = "A lighthouse keeper climbs the stairs each evening, trims the wick, and notes the weather. "


def _photos() -> Tensor:
    photos = (
        torch.from_numpy(each()[:448:4, :448:4])
        for each in (skimage.data.astronaut, skimage.data.immunohistochemistry)
    )
    return torch.stack([*photos]).permute(0, 3, 1, 2) / 64 - 2


def resnet18() -> Tensor:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).train()
    return torch.nn.functional.cross_entropy(model(_photos()), torch.tensor([3, 700]))


def dinov2() -> Tensor:
    model = transformers.AutoModel.from_pretrained(
        "facebook/dinov2-small", attn_implementation="eager"
    )
    return model(_photos()).pooler_output[:, :10].log_softmax(1)[:, 0].sum()


def distilgpt2() -> Tensor:
    name = "distilbert/distilgpt2"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(
        TEXT * 2, return_tensors="pt"
    ).input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")
    return model(tokens, labels=tokens).loss


MODELS = {each.__name__: each for each in (resnet18, dinov2, distilgpt2)}


class _Products(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, Any]] = []

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator.overloadpacket in PRODUCTS:
            self.calls.append((operator, tree_map_only(Tensor, Tensor.clone, args)))
        return operator(*args, **(kwargs or {}))


def _results(operator: Any, args: Any, device: str, dtype: torch.dtype) -> list[Tensor]:
    found = operator(*tree_map_only(Tensor, lambda x: x.to(device, dtype), args))
    return [x.cpu() for x in (found if isinstance(found, tuple) else [found]) if x is not None]


def errors(name: str, device: str, dtypes: tuple[str, ...] = DTYPES) -> dict[str, list[float]]:
    """For each dtype and mode, the errors of all results, in one order."""
    xce.disable()
    with _Products() as products:
        MODELS[name]().backward()
    exact = [_results(*call, "cpu", torch.float64) for call in products.calls]
    found = collections.defaultdict(list)
    for mode in ("stock", "portable"):
        xce.enable(portable=mode == "portable")
        results = {
            dtype: [_results(*call, device, getattr(torch, dtype)) for call in products.calls]
            for dtype in dtypes
        }
        xce.disable()
        for dtype in dtypes:
            for actual, right in zip(sum(results[dtype], []), sum(exact, [])):
                found[f"{dtype} {mode}"].append(float((actual - right).norm() / right.norm()))
    return found


def main() -> None:
    options, results = parser_for(__doc__).parse_args(), {}
    for name in MODELS:
        found = errors(name, options.device)
        results[name] = {
            kind: {"typical": statistics.median(each), "worst": max(each), "results": len(each)}
            for kind, each in found.items()
        }
        for dtype in DTYPES[1:]:
            pairs = zip(found[f"{dtype} portable"], found[f"{dtype} stock"])
            results[name][f"{dtype} portable"]["over_stock"] = max(a / b for a, b in pairs if b)
        print(name, results[name], flush=True)
    save(options, results)


if __name__ == "__main__":
    main()
