"""The ways in that a framework offers to loggers: report_to, log_with and logger=."""

import pickle

import lightning
import pytest
from lightning_modules import Module
from support import of_kind, run_script
from trainers import crash_at, hf_trainer, lightning_trainer, loader

import eventbus
import eventbus.adapters.accelerate
import eventbus.adapters.huggingface
from eventbus.adapters.lightning import EventBusLogger

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def to_a_file(monkeypatch):
    monkeypatch.setenv("EVENTBUS_SINKS", "jsonl:run.jsonl")


def column(name):
    return {row["step"]: row[name] for row in eventbus.read_metrics("run.jsonl") if name in row}


def statuses():
    return [end.status for end in of_kind(eventbus.read_events("run.jsonl"), "run_end")]


def test_report_to_sees_each_step_as_attach_does():
    trainer = hf_trainer(report_to="eventbus", logging_steps=5)
    trainer.train()

    losses, logged = column("loss"), [each["loss"] for each in trainer.state.log_history if "loss" in each]
    assert [sum(losses[first + n] for n in range(5)) / 5 for first in (1, 6)] == pytest.approx(logged, abs=1e-4)
    assert statuses() == ["finished"]


def test_accelerates_log_with():
    from accelerate import Accelerator

    accelerator = Accelerator(log_with="eventbus", cpu=True)
    accelerator.init_trackers("mine", config={"lr": 0.1}, init_kwargs={"eventbus": {"tags": ["a"]}})
    accelerator.log({"train_loss": 2.0, "note": "text"}, step=10)
    accelerator.log({"train_loss": 1.0, "eval_loss": 3.0}, step=20)
    accelerator.get_tracker("eventbus").finish()

    start = next(eventbus.read_events("run.jsonl"))
    assert (start.name, start.config, start.tags, statuses()) == ("mine", {"lr": 0.1}, ("a",), ["finished"])
    assert (column("loss"), column("eval/loss")) == ({10: 2, 20: 1}, {20: 3})


class Logs(Module):
    def training_step(self, batch, index):
        self.log("train_loss", loss := super().training_step(batch, index))
        return loss


def test_the_logger_gets_what_lightnings_own_gets():
    import pandas

    own = lightning.pytorch.loggers.CSVLogger(".")
    logger = pickle.loads(pickle.dumps(EventBusLogger(name="job")))
    trainer = lightning_trainer(logger=[own, logger], log_every_n_steps=2)
    trainer.fit(module := Logs(), loader(), loader(4))
    trainer.test(module, loader(4))

    theirs = pandas.read_csv(f"{own.log_dir}/metrics.csv").set_index("step")
    for name, ours in (("train_loss", "loss"), ("val/loss", "val/loss")):
        assert column(ours) == pytest.approx({step + 1: value for step, value in theirs[name].dropna().items()})
    assert (list(column("test/loss")), {row["run"] for row in eventbus.read_metrics("run.jsonl")}) == ([10], {"job"})


def test_the_logger_leaves_out_a_validation_batchs_values_but_not_a_result_about_steps():
    class CountsSteps(Module):
        def validation_step(self, batch, index):
            self.log("val_mean_steps", float(index), on_step=True, on_epoch=True, batch_size=1)
            self.log("val_loss", float(index), on_step=True, on_epoch=False)

    lightning_trainer(logger=EventBusLogger()).validate(CountsSteps(), [0, 0, 0])

    assert [end.metrics for end in of_kind(eventbus.read_events("run.jsonl"), "eval_end")] == [{"mean_steps_epoch": 1}]


def test_the_logger_tells_of_a_crash_and_gives_way_to_the_callback():
    with pytest.raises(RuntimeError):
        lightning_trainer(logger=EventBusLogger()).fit(Logs(fault=crash_at(2)), loader())
    eventbus.attach(trainer := lightning_trainer(logger=EventBusLogger(), log_every_n_steps=1), [])
    trainer.fit(Logs(), loader())

    assert statuses() == ["failed", "finished"]


def test_the_logger_under_fabric():
    fabric = lightning.Fabric(accelerator="cpu", loggers=EventBusLogger())
    fabric.logger.log_hyperparams({"lr": 0.1})
    fabric.log("loss", 2.0, step=5)
    fabric.log_dict({"loss": 1.0, "val_acc": 0.5})
    fabric.logger.finalize("success")

    assert (column("loss"), column("val/acc"), statuses()) == ({5: 2, 6: 1}, {6: 0.5}, ["finished"])
    assert next(eventbus.read_events("run.jsonl")).config == {"lr": 0.1}


def test_the_classes_derive_from_each_lightning_package_that_is_in_use():
    result = run_script("""
        import lightning.pytorch as first
        from eventbus.adapters.lightning import EventBusCallback, EventBusLogger
        import pytorch_lightning as second
        for package in (first, second):
            assert isinstance(EventBusCallback(), package.Callback)
            assert isinstance(EventBusLogger(), package.loggers.Logger)
    """)

    assert result.returncode == 0, result.stderr
