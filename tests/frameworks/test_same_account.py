"""The same work has the same account in every framework. Only the work moves the clock."""

import pytest
import torch
from accounts import on_the_page, parts
from torch.utils.data import DataLoader
from trainers import Net, examples, hf_trainer, lightning_trainer, loader

import eventbus

pytestmark = pytest.mark.filterwarnings("ignore")

# Two epochs of five steps. A batch takes 1 s to load and 2 s to train on, and each epoch ends with an evaluation of
# two batches of 3 s, and a checkpoint of 5 s.
EXPECTED = {"starting": 3, "steps": 18, "data": 9, "evaluation": 12, "checkpoints": 10}


class SlowData(list):
    def __getitem__(self, index):
        self.clock.advance(0.5)
        return super().__getitem__(index)


@pytest.fixture
def data(clock):
    data = SlowData(examples())
    data.clock = clock
    return data


def slowed(net, clock):
    net.register_forward_hook(lambda net, *_: clock.advance(2 if net.training else 3))
    return net


def taking(seconds, clock, function):
    def slow(*args, **kwargs):
        clock.advance(seconds)
        return function(*args, **kwargs)

    return slow


def test_a_plain_loop(bus, recorder, clock, data):
    net = slowed(Net(), clock)
    with eventbus.track(bus=bus, folder="runs") as run:
        for _ in run.epochs(2):
            for batch in run.batches(DataLoader(data, 2)):
                run.step(loss=net.train()(**batch)["loss"])
            with run.evaluation() as val:
                for batch in val.batches(loader(4)):
                    val.add(loss=net.eval()(**batch)["loss"])
            run.begin_checkpoint()
            taking(5, clock, torch.save)(net.state_dict(), "last.pt")
            run.checkpoint_saved("last.pt")

    assert parts(recorder.state._account) == EXPECTED
    assert parts(on_the_page()) == EXPECTED


@pytest.mark.parametrize("every", ["epoch", "steps"])
def test_hugging_face(every, bus, recorder, clock, data):
    when = {"eval_strategy": every, "save_strategy": every, "eval_steps": 5, "save_steps": 5, "logging_steps": 1}
    trainer = hf_trainer(slowed(Net(), clock), {"train_dataset": data}, **when)
    trainer.save_model = taking(5, clock, trainer.save_model)
    eventbus.attach(trainer, bus=bus)
    trainer.train()

    # Its loader fetches one batch ahead, so the second is loaded before the first step.
    assert parts(recorder.state._account) == {**EXPECTED, "starting": 4, "data": 8}


@pytest.mark.parametrize("when", [{}, {"val_check_interval": 4}])
def test_lightning(when, bus, recorder, clock, data):
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning_modules import Module

    module = Module()
    slowed(module.net, clock)
    saving = [ModelCheckpoint("out")]
    trainer = lightning_trainer(enable_checkpointing=True, callbacks=saving, num_sanity_val_steps=0, **when)
    trainer.strategy.save_checkpoint = taking(5, clock, trainer.strategy.save_checkpoint)
    eventbus.attach(trainer, bus=bus)
    trainer.fit(module, DataLoader(data, 2), loader(4))

    assert parts(recorder.state._account) == EXPECTED


def test_keras_whose_data_is_part_of_its_steps(bus, recorder, clock):
    import keras
    import numpy as np

    model, x = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]), np.ones((10, 1))
    model.compile("sgd", "mse")
    model.save = taking(5, clock, model.save)
    work = keras.callbacks.Callback()
    work.on_train_batch_end = work.on_test_batch_end = lambda *_, **__: clock.advance(3)
    eventbus.attach(model, bus=bus)
    model.fit(x, x, 2, 2, 0, [work, keras.callbacks.ModelCheckpoint("last.keras")], validation_data=(x[:4], x[:4]))

    account = recorder.state._account
    assert parts(account) == {"starting": 3, "steps": 27, "evaluation": 12, "checkpoints": 10}
    assert account.unmeasured_seconds == 27
    assert keras.saving.load_model("last.keras").count_params() == 2
