import json

import models
import torch
from training import weights_hash

from xpu_compile_enable.testing import simulate_xpu


def train(dtype):
    model, batch, loss_of, make_optimizer = models.build("mask_rcnn", small=True, device="xpu")
    optimizer = make_optimizer(model.parameters())
    scaler = torch.amp.GradScaler("xpu", init_scale=2**8, enabled=dtype == torch.float16)
    weights, losses = [], []
    for _ in range(3):
        optimizer.zero_grad()
        with torch.autocast("xpu", dtype, enabled=dtype != torch.float32):
            loss = loss_of(model, *batch)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        weights.append(weights_hash(model))
        losses.append(loss.item())
    return {"weights": weights, "losses": losses}


simulate_xpu()
torch.use_deterministic_algorithms(True)
names = "float16", "bfloat16", "float32"
print(json.dumps({name: train(getattr(torch, name)) for name in names}))
