"""The ways in that a framework offers to loggers: report_to, log_with and logger=."""

import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import lightning
import pytest
from lightning_modules import Module
from support import of_kind, run_script, script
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


def listed(*columns):
    rows = sorted(eventbus.read_runs(), key=lambda row: row["started"])
    return [tuple(row[column] for column in columns) for row in rows]


class Whole(Logs):
    def __init__(self, rate: float = 0.05):
        super().__init__(rate)

    def train_dataloader(self):
        return loader()

    validation_step = lightning.LightningModule.validation_step


def fit_by_cli(*more, **options):
    from lightning.pytorch.cli import LightningCLI

    logger = {"class_path": "eventbus.adapters.lightning.EventBusLogger", "init_args": options}
    words = ["fit", "--trainer.accelerator=cpu", "--trainer.max_epochs=1", f"--trainer.logger={json.dumps(logger)}"]
    return LightningCLI(Whole, args=[*words, "--trainer.log_every_n_steps=1", *more]).trainer


def test_under_lightnings_command_line_each_run_has_a_folder_of_its_own():
    first = fit_by_cli(name="job", tags=["a"], sinks=["jsonl"])
    fit_by_cli(f"--config={first.log_dir}/config.yaml")

    ids = [id for (id,) in listed("id")]
    assert listed("status", "step", "tags") == [("finished", 5, "a")] * 2
    assert {str(path) for path in Path("job").rglob("*.*")} == {
        f"job/{id}/{name}" for id in ids for name in ("config.yaml", "checkpoints/epoch=0-step=5.ckpt")
    }


def test_a_resume_under_its_id_keeps_the_checkpoint_folder_and_may_save_its_own_config(monkeypatch):
    monkeypatch.setenv("EVENTBUS_ID", "7")
    options = {"name": "job", "save_dir": "logs"}
    first = fit_by_cli(**options).checkpoint_callback
    second = fit_by_cli(f"--ckpt_path={first.best_model_path}", "--trainer.max_epochs=2", **options)

    assert first.dirpath == second.checkpoint_callback.dirpath == "logs/job/7/checkpoints"
    assert Path("logs/job/7/attempt-2/config.yaml").exists()
    assert listed("id", "step", "attempts") == [("7", 10, 2)]


@pytest.mark.parametrize(("id", "every"), [(None, 1), (None, 10), ("7", 3)])
def test_a_fit_that_lightning_requeues_is_one_run(monkeypatch, id, every, warned):
    from lightning.pytorch.plugins.environments import SLURMEnvironment

    def preempt(call):
        if call in (5, 8):  # the warning before the time limit, and then the end that `scontrol requeue` brings
            signal.raise_signal(signal.SIGUSR1 if call == 5 else signal.SIGTERM)

    def fit(fault):
        logger = EventBusLogger([], id=id)
        trainer = lightning_trainer(logger=logger, max_epochs=1, log_every_n_steps=every, plugins=SLURMEnvironment())
        trainer.fit(Logs(fault=fault), loader(24))

    Path("scontrol").write_text("#!/bin/sh\n")
    Path("scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    for name, value in {"JOB_ID": "7", "NTASKS": "1", "PROCID": "0", "LOCALID": "0", "NODEID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    with pytest.raises(SystemExit):
        fit(preempt)
    assert listed("status", "step", "attempts") == [("interrupted", 8, 1)]
    fit(None)

    assert (listed("status", "step", "attempts"), warned()) == ([("finished", 12, 2)], [])
    assert every > 1 or list(column("loss")) == list(range(1, 13))


LOOP = """
    import os, signal, sys
    library, done, last = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    if library == "accelerate":
        if "EVENTBUS_INHERITED" not in os.environ:
            import eventbus.adapters.accelerate
        from accelerate import Accelerator
        accelerator = Accelerator(log_with="eventbus", cpu=True)
        accelerator.init_trackers("job", config={"lr": 0.1, "resume_from": done})
        log, end = accelerator.log, accelerator.end_training
    else:
        from lightning import Fabric
        from eventbus.adapters.lightning import EventBusLogger
        fabric = Fabric(accelerator="cpu", loggers=EventBusLogger(name="job"))
        fabric.logger.log_hyperparams({"lr": 0.1, "resume_from": done})
        log, end = fabric.log_dict, lambda: fabric.logger.finalize("success")
    log({"val_loss": abs(done - 2) + 1}, step=done)
    for step in range(done + 1, last + 1):
        log({"train_loss": done + 1 / step}, step=step)
        if step % 2 == 0:
            log({"val_loss": abs(step - 2) + 1}, step=step)
    if last < 8:
        signal.raise_signal(signal.SIGTERM)
    end()
"""


@pytest.mark.parametrize(("library", "is_launched"), [("accelerate", False), ("accelerate", True), ("fabric", True)])
def test_a_loop_that_is_requeued_under_its_id_is_one_run(library, is_launched, monkeypatch):
    monkeypatch.delenv("EVENTBUS_SINKS")
    command = script(LOOP)
    if is_launched:
        command = [sys.executable, "-m", "eventbus", "run", "--id", "7", "--", *command]
    else:
        monkeypatch.setenv("EVENTBUS_ID", "7")
    for span in (("0", "5"), ("4", "8")):
        result = subprocess.run([*command, library, *span], capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    assert listed("id", "status", "step", "best", "best_step") == [("7", "finished", 8, 1, 2)]
    losses = {row["step"]: row["loss"] for row in eventbus.read_metrics("runs") if "loss" in row}
    assert losses == pytest.approx({step: (4 if step > 4 else 0) + 1 / step for step in range(1, 9)})
