from pathlib import Path

import numpy as np
from PIL import Image
from planted import disturb
from ultralytics import YOLO, settings

settings.update(sync=False)
data = Path("data").resolve()
for folder in ("images", "labels"):
    (data / folder).mkdir(parents=True, exist_ok=True)
for index in range(4):
    pixels = np.random.default_rng(index).integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(data / "images" / f"{index}.png")
    (data / "labels" / f"{index}.txt").write_text("0 0.5 0.5 0.6 0.6")
(data / "data.yaml").write_text("{train: images, val: images, names: [thing]}")
# It would download a font for its plots, though it draws none.
Path(settings.file).with_name("Arial.ttf").touch()


def plant(trainer):
    trainer.model.model[0].register_forward_hook(
        lambda _, __, features: disturb(features) if trainer.optimizer.state else features
    )


model = YOLO("yolov8n.yaml")
model.add_callback("on_train_start", plant)
options = {"amp": False, "plots": False, "val": False, "pretrained": False, "device": "cpu"}
model.train(data=data / "data.yaml", epochs=100, imgsz=64, batch=2, nbs=2, **options)
