"""The time that reporting adds to a step of a tiny model: ours, beside each framework's own bar and logger."""

import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import lightning
import torch
import transformers
from measure import Cost, cost_of, on_a_terminal, side_by_side, verdict

import eventbus

STEPS = 1000
DATA = [{"x": torch.ones(4)}] * STEPS


class Net(torch.nn.Linear):
    def forward(self, x: torch.Tensor) -> Any:
        return {"loss": super().forward(x).square().mean()}


class Module(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = Net(4, 1)

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        loss = self.net(**batch)["loss"]
        self.log("train/loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 1e-3)


def hugging_face(reporting: str, folder: str) -> Callable[[], object]:
    own = reporting == "its own"
    os.environ["TENSORBOARD_LOGGING_DIR"] = folder
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=STEPS,
        per_device_train_batch_size=1,
        optim="sgd",
        use_cpu=True,
        save_strategy="no",
        logging_steps=1 if own else STEPS,
        report_to=["tensorboard"] if own else [],
    )
    trainer = transformers.Trainer(Net(4, 1), arguments, train_dataset=DATA)
    if reporting == "none":
        trainer.remove_callback(transformers.ProgressCallback)
    if reporting == "eventbus":
        eventbus.attach(trainer, ["tqdm", f"tensorboard:{folder}"])
    return trainer.train


def with_lightning(reporting: str, folder: str) -> Callable[[], object]:
    own = reporting == "its own"
    trainer = lightning.Trainer(
        max_epochs=1,
        accelerator="cpu",
        logger=own and lightning.pytorch.loggers.TensorBoardLogger(folder),
        log_every_n_steps=1,
        enable_progress_bar=reporting != "none",
        enable_checkpointing=False,
        enable_model_summary=False,
    )
    if reporting == "eventbus":
        eventbus.attach(trainer, ["tqdm", f"tensorboard:{folder}"])
    return partial(trainer.fit, Module(), torch.utils.data.DataLoader(DATA))


def measured(prepare: Callable[[str, str], Callable[[], object]], reporting: str) -> Cost:
    with tempfile.TemporaryDirectory() as folder, on_a_terminal():
        return cost_of(prepare(reporting, folder))


def compare(label: str, prepare: Callable[[str, str], Callable[[], object]]) -> bool:
    costs = side_by_side({each: partial(measured, prepare, each) for each in ("none", "its own", "eventbus")}, 15)
    bare, theirs, ours = (cost.wall / STEPS * 1e6 for cost in costs.values())
    share = (ours - bare) / (theirs - bare)
    figure = (
        f"a {bare:.0f} us step gains {ours - bare:.0f} us from us and {theirs - bare:.0f} us from its own: {share:.2f}x"
    )
    return verdict(label, figure, share <= 1 / 3, "0.33x")


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    sys.exit(not (compare("Hugging Face", hugging_face) & compare("Lightning", with_lightning)))
