import json
import sys

import models
import torch
from torch._dynamo.utils import counters

from xpu_compile_enable.testing import simulate_xpu

simulate_xpu()
torch.use_deterministic_algorithms(sys.argv[1] == "on")
model, batch, loss_of, _ = models.build("mask_rcnn", small=True, device="xpu")
loss = loss_of(torch.compile(model), *batch)
loss.backward()
report = {
    "loss": loss.item(),
    "graphs": counters["stats"]["unique_graphs"],
    "graph_breaks": sum(counters["graph_break"].values()),
}
print(json.dumps(report))
