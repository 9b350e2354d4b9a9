"""The stock per-pixel nll_loss, which cross_entropy calls, sums its pixels with atomics."""

from ._reroute import Reroute, operator_patch


def _unreduced(input: object, target: object, weight: object, reduction: int, *_: object) -> bool:
    return reduction == 0


PATCH = operator_patch(
    Reroute(
        "aten::nll_loss2d_forward",
        "nll_loss.forward",
        takes_stock=True,
        stock_alerts=True,
        stock_is_fine=_unreduced,
    ),
    Reroute("aten::nll_loss2d_backward", "nll_loss.backward", takes_stock=True),
    name="nll_loss",
    why="per-pixel cross_entropy and nll_loss are deterministic",
    module="torch",
    upstream="https://github.com/pytorch/pytorch/issues/17350",
    remove_when="the stock forward is deterministic on XPU and CUDA",
)
