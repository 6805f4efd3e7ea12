import lightning.pytorch as pl
import torch
from trainers import Net


class Steps:
    def __init__(self, rate=0.05, **net):
        super().__init__()
        self.net, self.rate = Net(**net), rate

    def training_step(self, batch, index):
        return self.net(**batch)["loss"]

    def validation_step(self, batch, index, dataloader_idx=0):
        self.log("val/loss", self.net(**batch)["loss"], batch_size=len(batch["x"]))

    def test_step(self, batch, index):
        self.log("test_loss", self.net(**batch)["loss"], batch_size=len(batch["x"]))

    def predict_step(self, batch, index):
        return self.net(**batch)["logits"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.rate)


class Module(Steps, pl.LightningModule):
    pass


class TwoOptimizers(Module):
    def __init__(self, every=1):
        super().__init__()
        self.automatic_optimization, self.every = False, every

    def training_step(self, batch, index):
        loss = self.net(**batch)["loss"]
        self.manual_backward(loss)
        self.log("g_loss", loss)
        if (index + 1) % self.every == 0:
            for optimizer in self.optimizers():
                optimizer.step()
                optimizer.zero_grad()

    def configure_optimizers(self):
        return [torch.optim.SGD(self.net.layers[i].parameters(), rate) for i, rate in ((0, 0.01), (2, 0.02))]
