"""One rank under torchrun. It trains on the CPU, as gloo takes no XPU tensors."""

import sys

import models
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
torch.use_deterministic_algorithms(True)
model, (images, targets), loss_of, _ = models.build("mask_rcnn", small=True)
parallel = torch.nn.parallel.DistributedDataParallel(model)
ours = slice(dist.get_rank(), None, dist.get_world_size())
loss_of(parallel, images[ours], targets[ours]).backward()
report = {
    "gradients": {name: parameter.grad for name, parameter in model.named_parameters()},
    "plugin_ran": "xpu_compile_enable.ops.roi_align" in sys.modules,  # it loads at its first call
}
torch.save(report, f"rank{dist.get_rank()}.pt")
dist.destroy_process_group()
