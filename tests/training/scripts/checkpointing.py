import json
from functools import partial

import models
import torch
from torch.utils.checkpoint import checkpoint
from training import weights_hash

from xpu_compile_enable.testing import simulate_xpu


def train(checkpointed):
    model, batch, loss_of, make_optimizer = models.build("mask_rcnn", small=True, device="xpu")
    passes = []
    model.roi_heads.box_roi_pool.register_forward_pre_hook(lambda *args: passes.append(None))
    if checkpointed:  # the heads sample boxes at random, and hold both calls of roi_align
        model.roi_heads.forward = partial(checkpoint, model.roi_heads.forward, use_reentrant=False)
    optimizer = make_optimizer(model.parameters())
    for _ in range(2):
        optimizer.zero_grad()
        loss_of(model, *batch).backward()
        optimizer.step()
    return {"weights": weights_hash(model), "forward_passes": len(passes)}


simulate_xpu()
torch.use_deterministic_algorithms(True)
print(json.dumps({"checkpointed": train(True), "plain": train(False)}))
