import json

import models
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision.ops import roi_align
from training import weights_hash

from xpu_compile_enable.testing import simulate_xpu


class Zooms(Dataset):
    """Its workers call a patched operator on the CPU, which is not a selected device."""

    def __init__(self, images):
        self.images = torch.stack(images).cpu()

    def __len__(self):
        return 2

    def __getitem__(self, inset):
        box = torch.tensor([[inset, inset, 90.0, 60.0]])
        return roi_align(self.images, [box] * len(self.images), self.images.shape[2:])


def train(**workers):
    model, (images, targets), loss_of, make_optimizer = models.build(
        "mask_rcnn", small=True, device="xpu"
    )
    optimizer = make_optimizer(model.parameters())
    for zoomed in DataLoader(Zooms(images), batch_size=None, **workers):
        optimizer.zero_grad()
        loss_of(model, list(zoomed.to("xpu")), targets).backward()
        optimizer.step()
    return weights_hash(model)


if __name__ == "__main__":
    simulate_xpu()
    torch.use_deterministic_algorithms(True)
    report = {
        "none": train(),
        "fork": train(num_workers=2, multiprocessing_context="fork"),
        "spawn": train(num_workers=1, multiprocessing_context="spawn"),
    }
    print(json.dumps(report))
