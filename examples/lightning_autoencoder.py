"""A variational autoencoder on scikit-learn's digits, with Lightning.

pip install ".[lightning,demo]" && python examples/lightning_autoencoder.py && tensorboard --logdir runs
"""

import lightning as L
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader

import eventbus


class Autoencoder(L.LightningModule):
    def __init__(self, latents: int = 12, learning_rate: float = 3e-3) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.encoder = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 2 * latents))
        self.decoder = nn.Sequential(nn.Linear(latents, 128), nn.ReLU(), nn.Linear(128, 64), nn.Sigmoid())

    def losses(self, images: torch.Tensor, split: str) -> torch.Tensor:
        mean, log_variance = self.encoder(images).chunk(2, dim=1)
        latent = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        error = (self.decoder(latent) - images).square().sum(dim=1).mean()
        kl = 0.05 * (mean.square() + log_variance.exp() - log_variance - 1).sum(dim=1).mean()
        self.log_dict({f"{split}/loss": error + kl, f"{split}/loss/error": error, f"{split}/loss/kl": kl})
        return error + kl

    def training_step(self, images: torch.Tensor) -> torch.Tensor:
        return self.losses(images, "train")

    def validation_step(self, images: torch.Tensor) -> None:
        self.losses(images, "val")
        latents = self.encoder(images).chunk(2, dim=1)[0]
        watcher.run.image("decoded", self.decoder(latents[:4]).view(4, 8, 8), layout="NHW")
        watcher.run.matrix("pixel correlation", self.decoder(latents).T.corrcoef())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.hparams.learning_rate)


L.seed_everything(0)
digits = torch.tensor(load_digits().data, dtype=torch.float32) / 16
trainer = L.Trainer(max_epochs=15, logger=False, enable_checkpointing=False, num_sanity_val_steps=0)
watcher = eventbus.attach(trainer, sinks=["auto", "tensorboard"], name="autoencoder")
trainer.fit(Autoencoder(), DataLoader(digits[:1500], 32, shuffle=True), DataLoader(digits[1500:], 300))
