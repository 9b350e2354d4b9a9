import torch
from planted import disturb
from transformers import Trainer, TrainingArguments, ViTConfig, ViTForImageClassification

sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": 8, "patch_size": 4}
config = ViTConfig(num_hidden_layers=1, num_attention_heads=2, hidden_dropout_prob=0.1, **sizes)
model = ViTForImageClassification(config)
samples = [{"pixel_values": torch.randn(3, 8, 8), "labels": index % 2} for index in range(16)]
arguments = TrainingArguments("out", max_steps=100, logging_steps=1, use_cpu=True, report_to=[])
trainer = Trainer(model, arguments, train_dataset=samples)
model.classifier.register_forward_hook(
    lambda _, __, logits: disturb(logits) if trainer.state.global_step else logits
)
trainer.train()
