import copy
import os
import pickle
import signal
from pathlib import Path

import lightning.pytorch as pl
import pytest
import pytorch_lightning
import torch
import torchmetrics
from lightning.pytorch.callbacks import EarlyStopping, GradientAccumulationScheduler, ModelCheckpoint
from lightning_modules import Module, Steps, TwoOptimizers
from support import of_kind, outline
from torch.utils.data import DataLoader
from trainers import Stream, crash_at, examples, lightning_trainer, loader, same_weights

import eventbus
from eventbus.adapters.lightning import EventBusCallback

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def watched(bus):
    def make(**arguments):
        trainer = lightning_trainer(**arguments)
        eventbus.attach(trainer, bus=bus)
        return trainer

    return make


def positions(recorder):
    return [(step.step, step.epoch) for step in of_kind(recorder.events, "step")]


@pytest.mark.parametrize("package", [pl, pytorch_lightning])
def test_a_fit_with_accumulation_validation_and_checkpoints(watched, recorder, package):
    module = type("Module", (Steps, package.LightningModule), {})()
    module.hparams.update(width=4, api_key="secret")
    watched(package=package, accumulate_grad_batches=2, enable_checkpointing=True).fit(module, loader(), loader(4))

    epoch = "epoch_start step step step eval_start eval_end checkpoint epoch_end"
    assert outline(recorder.events) == f"run_start {epoch} {epoch} run_end"
    start, state = recorder.events[0], recorder.state
    assert (start.total_steps, start.config["width"], start.config["api_key"]) == (6, 4, "***")
    assert (state.status, state.step, state.total_epochs, state.epoch_steps) == ("finished", 6, 2, 3)
    assert (state.best.name, state.latest["learning_rate"]) == ("val/loss", 0.05)
    assert Path(of_kind(recorder.events, "checkpoint")[-1].path).is_file()


def test_everything_logged_arrives_once_and_never_stale(watched, recorder):
    class Logging(Module):
        def __init__(self):
            super().__init__()
            self.mean = torchmetrics.MeanMetric()

        def training_step(self, batch, index):
            self.log("train/both", float(index), on_step=True, on_epoch=True, prog_bar=True)
            self.log("epoch_only", float(index), on_step=False, on_epoch=True, logger=False)
            if index == 0:
                self.log("rare", 7.0)
            return super().training_step(batch, index)

        def on_train_batch_end(self, outputs, batch, index):
            self.log("late", float(index))

        def on_train_epoch_end(self):
            if self.current_epoch == 0:
                self.log("at_end", 9.0)

        def validation_step(self, batch, index):
            self.mean(index)
            self.log("val_mean", self.mean)
            self.log("val_unreduced", float(index), on_step=True, on_epoch=False)

        def on_validation_epoch_end(self):
            if self.current_epoch == 0:
                self.log("val_first", 5.0)

    watched().fit(Logging(), loader(4), loader(4))

    def series(name):
        events = [event for event in recorder.events if event.kind in ("step", "log")]
        return [(event.step, event.metrics[name]) for event in events if name in event.metrics]

    assert series("both") == series("late") == [(1, 0), (2, 1), (3, 0), (4, 1)]
    assert series("both_epoch") == series("epoch_only") == [(2, 0.5), (4, 0.5)]
    assert (series("rare"), series("at_end")) == ([(1, 7), (3, 7)], [(2, 9)])
    assert [end.metrics for end in of_kind(recorder.events, "eval_end")] == [
        {"mean": 0.5, "unreduced": 0.5, "first": 5},
        {"mean": 0.5, "unreduced": 0.5},
    ]


@pytest.mark.parametrize(
    ("arguments", "every", "steps"),
    [({"max_epochs": 1}, 1, 10), ({"max_epochs": -1, "max_steps": 7}, 1, 4), ({"max_epochs": 2}, 2, 10)],
)
def test_two_optimizers_make_one_step(watched, recorder, arguments, every, steps):
    watched(**arguments).fit(TwoOptimizers(every), loader(20))

    assert (recorder.state.step, recorder.state.total_steps, recorder.state.status) == (steps, steps, "finished")
    assert set(recorder.state.training) == {"g_loss", "learning_rate/0", "learning_rate/1"}


def test_an_accumulation_schedule_corrects_the_total(watched, recorder):
    watched(callbacks=[GradientAccumulationScheduler({1: 2})]).fit(Module(), loader(8))

    assert (recorder.state.step, recorder.state.total_steps) == (6, 6)


def test_several_loaders_within_the_epoch(watched, recorder):
    loaders = {"in_domain": loader(4), "stream": DataLoader(Stream(examples(6, seed=1)), batch_size=2)}
    trainer = watched(max_epochs=1, val_check_interval=2)
    trainer.fit(Module(), loader(), loaders)

    ends = of_kind(recorder.events, "eval_end")
    assert [(end.step, end.split, end.batches, end.total_batches) for end in ends] == [
        (step, *rest) for step in (2, 4) for rest in (("val_in_domain", 2, 2), ("val_stream", 3, None))
    ]
    assert ends[0].metrics["loss"] != ends[1].metrics["loss"]


def test_validate_fit_test_and_predict_twice(watched, recorder):
    trainer, module = watched(max_epochs=1), Module()
    (validated,) = trainer.validate(module, loader(4))
    trainer.fit(module, loader())
    (tested,) = trainer.test(module, loader(4))
    trainer.predict(module, loader(12))
    trainer.predict(module, loader(24))

    starts = [(event.task, event.step) for event in of_kind(recorder.events, "run_start")]
    assert starts == [("evaluate", 0), ("train", 0), ("evaluate", 5), ("predict", 5), ("predict", 5)]
    assert [(end.split, end.metrics) for end in of_kind(recorder.events, "eval_end")] == [
        ("val", {"loss": validated["val/loss"]}),
        ("test", {"loss": tested["test_loss"]}),
    ]
    assert [(end.batches, end.total_batches) for end in of_kind(recorder.events, "predict_end")] == [(6, 6), (12, 12)]


@pytest.mark.parametrize(("module", "saved_at"), [(Module, 7), (TwoOptimizers, 14)])
def test_resume_in_mid_epoch(watched, recorder, module, saved_at):
    saver = ModelCheckpoint("saved", "at", every_n_train_steps=saved_at)
    eventbus.attach(first := lightning_trainer(callbacks=[saver], enable_checkpointing=True), [])
    first.fit(module(), loader())
    watched(max_epochs=3).fit(module(), loader(), ckpt_path="saved/at.ckpt")

    assert (recorder.events[0].step, recorder.events[0].total_steps) == (7, 15)
    assert positions(recorder) == [(8, 2), (9, 2), (10, 2), *((step, 3) for step in range(11, 16))]
    assert [start.totals.steps_before_epoch for start in of_kind(recorder.events, "epoch_start")] == [5, 10]


def test_a_second_fit_continues_and_one_with_nothing_left_is_empty(watched, recorder):
    trainer, module = watched(max_epochs=1), Module()
    trainer.fit(module, loader(4))
    trainer.fit(module, loader(4))
    trainer.fit_loop.max_epochs = 2
    trainer.fit(module, loader(4))

    assert positions(recorder) == [(1, 1), (2, 1), (3, 2), (4, 2)]
    starts = [(start.step, start.total_steps) for start in of_kind(recorder.events, "run_start")]
    assert starts == [(0, 2), (2, 2), (2, 4)]


def test_unsized_data_gets_a_total_after_the_first_epoch(watched, recorder):
    watched(max_epochs=3).fit(Module(), DataLoader(Stream(examples(6)), batch_size=2))

    assert [start.totals.steps for start in of_kind(recorder.events, "epoch_start")] == [None, 9, 9]


def test_early_stopping_is_a_stop(watched, recorder):
    stopper = EarlyStopping("val/loss", min_delta=1e9, patience=1)
    watched(max_epochs=9, callbacks=[stopper]).fit(Module(), loader(), loader(4))

    assert (recorder.state.status, recorder.state.step) == ("stopped", 10)


@pytest.mark.parametrize("every", [None, 100])
def test_a_requested_stop_saves_one_checkpoint(bus, recorder, every):
    trainer = lightning_trainer(callbacks=[ModelCheckpoint(every_n_train_steps=every)], enable_checkpointing=True)
    callback = eventbus.attach(trainer, bus=bus)
    trainer.fit(Module(fault=lambda call: call == 3 and callback.request_stop()), loader())

    (saved,) = of_kind(recorder.events, "checkpoint")
    assert (recorder.state.status, recorder.state.step) == ("stopped", 3)
    assert torch.load(saved.path)["global_step"] == 3


def send_sigterm(call):
    if call == 2:
        os.kill(os.getpid(), signal.SIGTERM)


@pytest.mark.parametrize(
    ("fault", "raised", "status"),
    [
        (crash_at(3), RuntimeError, "failed"),
        (crash_at(3, KeyboardInterrupt), SystemExit, "interrupted"),
        (send_sigterm, SystemExit, "interrupted"),
    ],
)
def test_the_true_end(watched, recorder, fault, raised, status):
    on_sigterm, on_sigint = signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)
    with pytest.raises(raised):
        watched().fit(Module(fault=fault), loader())
    signal.signal(signal.SIGINT, on_sigint)  # Lightning leaves it ignored

    assert [(end.status, end.step) for end in of_kind(recorder.events, "run_end")] == [(status, 2)]
    assert fault is send_sigterm or "in fault" in recorder.state.end.error.traceback
    assert signal.getsignal(signal.SIGTERM) == on_sigterm


@pytest.mark.parametrize(
    ("batch", "expected"),
    [(3, [(1, 0.5, None), (2, 2.5, None)]), (5, [(1, 0.5, None), (2, 2.5, 4)])],
)
def test_a_crash_leaves_each_whole_step_and_keeps_a_part_of_one_apart(batch, expected):
    class Counting(Module):
        def training_step(self, data, index):
            if index == batch == 5:
                raise RuntimeError("planted")
            return 0 * next(self.parameters()).sum() + index

    class Crash(pl.Callback):
        def on_train_batch_end(self, trainer, module, outputs, data, index):
            if index == batch:
                raise RuntimeError("planted")

    trainer = lightning_trainer(accumulate_grad_batches=2, callbacks=[Crash()])
    eventbus.attach(trainer, sinks=[])
    with pytest.raises(RuntimeError, match="planted"):
        trainer.fit(Counting(), DataLoader(range(8)))

    assert [(row["step"], row["loss"], row.get("unfinished/loss")) for row in eventbus.read_metrics("runs")] == expected


def test_a_crash_in_the_sanity_check_is_reported(watched, recorder):
    with pytest.raises(TypeError):
        watched().fit(Module(), loader(), DataLoader([1, 2]))

    assert (outline(recorder.events), recorder.state.status) == ("run_start run_end", "failed")


def test_lightnings_bar_and_table_step_aside_only_for_our_displays(recorder, capfd):
    trainer = lightning_trainer()
    eventbus.attach(trainer, "terminal")
    trainer.test(Module(), loader(4))
    ours = capfd.readouterr().out
    eventbus.attach(trainer, [recorder])
    trainer.test(Module(), loader(4))
    theirs = capfd.readouterr().out

    assert ["Testing" in ours, "Test metric" in ours, "finished" in ours] == [False, False, True]
    assert ["Testing" in theirs, "Test metric" in theirs, "finished" in theirs] == [True, True, False]
    assert outline(recorder.events) == "run_start eval_start eval_end run_end"


def test_samples_leave_the_weights_as_they_would_be(bus, recorder):
    def sample(module, example):
        return example["x"].shape, module.net(**example)["logits"] + torch.rand(1), example["labels"]

    def trained(callbacks):
        module = Module(dropout=0.5)
        lightning_trainer(callbacks=callbacks).fit(module, DataLoader(examples(), 2, shuffle=True), loader(4))
        return module

    assert same_weights(trained([]), trained([EventBusCallback(bus=bus, samples=sample)]))
    assert [event.input for event in of_kind(recorder.events, "sample")] == ["torch.Size([1, 3])"] * 2


def test_copies_made_during_a_run_work():
    callback, copies = EventBusCallback("jsonl:run.jsonl"), []

    def make_copies(call):
        if call == 2:
            copies.extend([copy.deepcopy(callback), pickle.loads(pickle.dumps(callback))])

    lightning_trainer(callbacks=[callback]).fit(Module(fault=make_copies), loader())
    for each in copies:
        lightning_trainer(callbacks=[each]).fit(Module(), loader())

    assert [end.step for end in of_kind(eventbus.read_events("run.jsonl"), "run_end")] == [10, 10, 10]


def test_a_crash_in_setting_up_the_data_is_reported(watched, recorder):
    class Data(pl.LightningDataModule):
        def setup(self, stage):
            raise FileNotFoundError("planted")

        def train_dataloader(self):
            return loader()

    with pytest.raises(FileNotFoundError):
        watched().fit(Module(), Data())

    assert (recorder.state.status, recorder.state.end.error.message) == ("failed", "planted")


def test_a_requested_stop_does_not_wait_for_min_epochs(bus, recorder):
    trainer = lightning_trainer(min_epochs=2, min_steps=9)
    eventbus.attach(trainer, bus=bus).request_stop()
    trainer.fit(Module(), loader())

    assert (recorder.state.status, recorder.state.step, trainer.min_epochs, trainer.min_steps) == ("stopped", 1, 2, 9)
