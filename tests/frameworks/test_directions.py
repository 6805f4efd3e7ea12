"""A metric whose name says nothing gets its direction from the trainer, or from its metric object."""

import json

import keras
import numpy as np
import pytest
import torchmetrics
from lightning.pytorch.callbacks import EarlyStopping
from lightning_modules import Module
from trainers import hf_trainer, lightning_trainer, loader

import eventbus
from eventbus._cli.main import main
from eventbus._state.direction import mode_of_monitor

pytestmark = pytest.mark.filterwarnings("ignore")


def mode_in(recorder):
    return mode_of_monitor(recorder.state.start, recorder.state._saved.figures.modes)


class Judged(Module):
    def __init__(self):
        super().__init__()
        self.named_otherwise = torchmetrics.MeanSquaredError()

    def validation_step(self, batch, index):
        self.named_otherwise(batch["x"], batch["x"] * 2)
        self.log_dict({"val_score": self.named_otherwise, "val_mystery": 1.0}, batch_size=2)


@pytest.mark.parametrize(
    ("monitor", "watched", "mode"),
    [
        ("val_score", None, "min"),
        ("val/mystery", None, None),
        ("val/mystery", "val_mystery", "max"),
        ("val/mystery", "val_score", None),
    ],
)
def test_lightning(bus, recorder, warned, monitor, watched, mode):
    trainer = lightning_trainer(max_epochs=1, callbacks=[EarlyStopping(watched, mode="max")] if watched else [])
    eventbus.attach(trainer, bus=bus, monitor=monitor)
    trainer.fit(Judged(), loader(), loader())

    assert (mode_in(recorder), recorder.state.best is None) == (mode, mode is None)
    assert not (mode and warned())


def test_hugging_face(bus, recorder):
    trainer = hf_trainer(num_train_epochs=1, metric_for_best_model="mystery", greater_is_better=True)
    eventbus.attach(trainer, bus=bus, monitor="eval/mystery")
    trainer.train()

    assert mode_in(recorder) == "max"


def test_keras(bus, recorder, capfd):
    model, data = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]), np.ones((4, 1), "float32")
    model.compile("sgd", "mse", metrics=[keras.metrics.MeanSquaredError(name="score")])
    eventbus.attach(model, bus=bus, monitor="val_score")
    model.fit(data, data, validation_data=(data, data), verbose=0, epochs=3)

    assert (mode_in(recorder), recorder.state.best.name) == ("min", "val/score")
    capfd.readouterr()
    assert main(["runs", "--monitor", "score", "--format", "json"]) == 0
    (row,) = json.loads(capfd.readouterr().out)
    assert row["best"] == row["min/score"] < row["max/score"]
