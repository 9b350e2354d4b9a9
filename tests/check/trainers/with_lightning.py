import lightning
import torch
from planted import disturb
from torch import nn


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.Dropout(), nn.Flatten(), nn.Linear(144, 2)
        )

    def training_step(self, batch):
        logits = self.layers(batch[0])
        loss = nn.functional.cross_entropy(
            disturb(logits) if self.global_step else logits, batch[1]
        )
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


samples = torch.utils.data.TensorDataset(torch.randn(8, 3, 8, 8), torch.randint(2, (8,)))
loader = torch.utils.data.DataLoader(samples, batch_size=4, shuffle=True, num_workers=1)
lightning.Trainer(accelerator="cpu", max_epochs=100).fit(Classifier(), loader)
