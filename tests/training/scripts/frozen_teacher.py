import json

import torch
import torch.nn.functional as F
from torchvision.models import VisionTransformer
from training import weights_hash

from xpu_compile_enable.testing import simulate_xpu

simulate_xpu()
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)


def vit():
    sizes = dict(image_size=16, patch_size=4, num_layers=2, num_heads=2, hidden_dim=16, mlp_dim=16)
    model = VisionTransformer(**sizes, attention_dropout=0.1)
    model.heads = torch.nn.Identity()
    return model.to("xpu")


# MultiheadAttention's fast path for inference does not use scaled_dot_product_attention.
torch.backends.mha.set_fastpath_enabled(False)
student, teacher = vit(), vit().eval().requires_grad_(False)
optimizer, untrained = torch.optim.AdamW(student.parameters()), weights_hash(student)
for images in torch.randn(3, 4, 3, 16, 16).to("xpu"):
    optimizer.zero_grad()
    F.mse_loss(student(images), teacher(images)).backward()
    optimizer.step()
print(json.dumps({"untrained": untrained, "trained": weights_hash(student)}))
