"""The plugin's purpose: a Mask R-CNN script that knows nothing of it trains repeatably on XPU."""

import subprocess
import sys

import torch
from support.user_environment import user_environment

SCRIPT = """
import hashlib
import torch
from torchvision.models.detection import maskrcnn_resnet50_fpn

torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
model = maskrcnn_resnet50_fpn(
    weights=None, weights_backbone=None, num_classes=2, min_size=64, max_size=64,
    rpn_post_nms_top_n_train=8, box_batch_size_per_image=8,
).to("xpu")

def print_weights():
    assert all(weight.isfinite().all() for weight in model.parameters())
    data = (weight.detach().cpu().numpy().tobytes() for weight in model.parameters())
    print(hashlib.sha1(b"".join(data)).hexdigest())

masks = torch.zeros(1, 64, 64, dtype=torch.uint8, device="xpu")
masks[:, 10:50, 8:40] = 1
target = {
    "boxes": torch.tensor([[8.0, 10, 40, 50]], device="xpu"),
    "labels": torch.tensor([1], device="xpu"),
    "masks": masks,
}
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for step in range(2):
    losses = model([torch.rand(3, 64, 64, device="xpu")], [target])
    optimizer.zero_grad()
    sum(losses.values()).backward()
    optimizer.step()
    print_weights()
"""

# Stands in for the hardware, and says whether our operator was called: nothing else loads it.
ON_THE_SIMULATED_XPU = """
import runpy, sys
from xpu_compile_enable.testing import simulate_xpu
simulate_xpu()
runpy.run_path("train.py", run_name="__main__")
print("ours" if "xpu_compile_enable.ops.roi_align" in sys.modules else "stock")
"""


def test_mask_rcnn_fails_without_the_plugin_and_is_bit_identical_with_it(xpu, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "launch.py").write_text(ON_THE_SIMULATED_XPU)

    def train(*launcher, **variables):
        return subprocess.run(
            [sys.executable, *launcher, "launch.py"],
            env=user_environment(**variables),
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    stock = train(XPU_COMPILE_ENABLE="0")
    if torch.__version__ >= "2.6":
        alert = "roi_align_backward_kernel_xpu does not have a deterministic implementation"
        assert stock.returncode == 1 and alert in stock.stderr
    else:  # Intel falls back to the CPU, which is deterministic
        assert stock.stdout.split()[-1:] == ["stock"], stock.stderr

    launcher = () if torch.__version__ >= "2.5" else ("-m", "xpu_compile_enable", "run")
    first, second = train(*launcher), train(*launcher)
    assert first.returncode == 0, first.stderr
    after_one_step, after_two_steps, operator = first.stdout.split()
    assert after_one_step != after_two_steps and operator == "ours"
    assert second.stdout == first.stdout
