"""What must hold across the adapters, and across processes."""

import re
from pathlib import Path

import pytest
import torch
from lightning_modules import Module
from support import of_kind, outline, run_script, torchrun
from trainers import Net, Stream, examples, hf_trainer, lightning_trainer, loader

import eventbus
from eventbus._bus import registry
from eventbus.testing import Recorder

pytestmark = pytest.mark.filterwarnings("ignore")


def by_hand(recorder):
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    with eventbus.track(sinks=[recorder]) as run:
        for _ in run.epochs(2):
            for index, batch in enumerate(run.batches(loader(12), accumulate=2)):
                loss = model(**batch)["loss"]
                (loss / 2).backward()
                run.add(loss=loss)
                if index % 2:
                    optimizer.step()
                    optimizer.zero_grad()
                    run.step(learning_rate=0.05)
            with run.evaluation() as val:
                for batch in val.batches(loader(4, seed=1)):
                    val.add(loss=model(**batch)["loss"])


def with_hugging_face(recorder):
    class InOrder(Stream):
        def __len__(self):
            return 12

    arguments = {"gradient_accumulation_steps": 2, "max_grad_norm": 0, "eval_strategy": "epoch"}
    trainer = hf_trainer(trainer={"train_dataset": InOrder(examples(12))}, **arguments)
    eventbus.attach(trainer, [recorder])
    trainer.train()


def with_lightning(recorder):
    trainer = lightning_trainer(accumulate_grad_batches=2)
    eventbus.attach(trainer, [recorder])
    trainer.fit(Module(), loader(12), loader(4, seed=1))


@pytest.mark.parametrize("train", [with_hugging_face, with_lightning])
def test_the_same_training_gives_the_same_steps_epochs_and_losses(train):
    def story(train):
        train(recorder := Recorder())
        events = [event for event in recorder.events if event.kind in ("step", "eval_end", "epoch_end")]
        places = [(event.step, event.epoch) for event in events]
        return outline(recorder.events), places, recorder.state.total_steps, [e.metrics["loss"] for e in events]

    (*expected, expected_losses), (*told, losses) = story(by_hand), story(train)
    assert told == expected
    assert losses == pytest.approx(expected_losses, rel=1e-5)
    assert len(losses) == 10


def test_attach_says_what_it_takes():
    with pytest.raises(TypeError, match="not Net; for a loop of your own, use"):
        eventbus.attach(Net())
    with pytest.raises(ValueError, match="unknown sink"):
        eventbus.attach(hf_trainer(), "tensorbord")


def test_two_processes_give_one_set_of_output_and_do_not_hang():
    result = torchrun("""
        import torch.distributed as dist
        from lightning_modules import Module
        from trainers import hf_trainer, lightning_trainer, loader
        import eventbus

        class Uneven(Module):
            def training_step(self, batch, index):
                self.log(f"only_on_{self.global_rank}", 1.0)
                return super().training_step(batch, index)

        sinks = ["terminal", "jsonl:run.jsonl"]
        trainer = hf_trainer(eval_strategy="epoch", ddp_backend="gloo")
        eventbus.attach(trainer, sinks, name="hf", samples=lambda model, example: ("in", model(**example)["logits"]))
        trainer.train()

        with eventbus.track("loop", sinks=sinks) as run:
            run.step({f"only_on_{dist.get_rank()}": 1})
            if dist.get_rank() == 0:
                with run.evaluation() as val:
                    val.add(loss=1)

        trainer = lightning_trainer(devices=2, strategy="ddp")
        eventbus.attach(trainer, sinks, name="lightning")
        trainer.fit(Uneven(), loader(), loader(4))
    """)

    assert result.returncode == 0, result.stderr
    events = list(eventbus.read_events("run.jsonl"))
    assert [(start.name, start.world_size) for start in of_kind(events, "run_start")] == [
        (name, 2) for name in ("hf", "loop", "lightning")
    ]
    assert [(end.status, end.step) for end in of_kind(events, "run_end")] == [("finished", n) for n in (6, 1, 6)]
    assert (result.stdout.count(" finished at step"), len(of_kind(events, "sample"))) == (3, 2)


def test_ddp_spawn_reports_once_and_tells_of_a_crash():
    result = run_script("""
        from lightning_modules import Module
        from trainers import lightning_trainer, loader
        import eventbus

        class Crashing(Module):
            def on_train_epoch_start(self):
                if self.current_epoch == 1 and self.global_rank == 0:
                    raise RuntimeError("planted")

        if __name__ == "__main__":
            with eventbus.Bus("jsonl:run.jsonl") as bus:
                for module in (Module(), Crashing()):
                    trainer = lightning_trainer(devices=2, strategy="ddp_spawn")
                    eventbus.attach(trainer, bus=bus)
                    trainer.fit(module, loader())
    """)

    finished, crashed = of_kind(eventbus.read_events("run.jsonl"), "run_end")
    assert (result.returncode, finished.status, finished.step) == (1, "finished", 6)
    assert (crashed.status, crashed.step, crashed.error.message) == ("failed", 3, "planted")


def test_best_follows_the_trainers_own_criterion_and_a_later_evaluation_replaces_nothing(recorder):
    from lightning.pytorch.callbacks import ModelCheckpoint

    arguments = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True}
    trainer = hf_trainer(**arguments, metric_for_best_model="loss", greater_is_better=True)
    eventbus.attach(trainer, [recorder, "jsonl:run.jsonl"])
    trainer.train()
    assert recorder.state.best[:3] == ("eval/loss", trainer.state.best_metric, 5)
    trainer.evaluate()
    first, second, again = [row for row in eventbus.read_metrics("run.jsonl") if "eval/loss" in row]
    assert (again["step"], again["eval/loss"]) == (5, first["eval/loss"]) != (second["step"], second["eval/loss"])

    trainer = lightning_trainer(callbacks=[ModelCheckpoint(monitor="val/loss", mode="max")], enable_checkpointing=True)
    eventbus.attach(trainer, [recorder])
    trainer.fit(Module(), loader(), loader(4))
    assert recorder.state.best[:2] == ("val/loss", trainer.checkpoint_callback.best_model_score)
    assert recorder.state.start.mode == "max"


def runs_with(metric):
    return [(row["run"], row["step"]) for row in eventbus.read_metrics("run.jsonl") if metric in row]


def test_hugging_face_keeps_the_id_in_its_checkpoint_and_evaluating_first_splits_nothing(recorder):
    def attached(folder, epochs):
        trainer = hf_trainer(output_dir=folder, num_train_epochs=epochs, save_strategy="epoch")
        eventbus.attach(
            trainer, ["jsonl:run.jsonl", "tensorboard:board", recorder], name="job", config={"seed": "mine"}
        )
        return trainer

    attached("a", 1).train()
    attached("b", 2).train()
    # Its settings are those of the second run, and its checkpoint is the first's.
    resumed = attached("b", 2)
    resumed.evaluate()
    resumed.train(resume_from_checkpoint="a/checkpoint-5")
    resumed.evaluate()

    assert runs_with("eval/loss") == [("job", 0), ("job", 10)]
    assert sorted(runs_with("loss")) == [(run, step) for run in ("job", "job (2)") for step in range(1, 11)]
    assert sorted(path.name for path in Path("board").iterdir() if path.is_dir()) == ["evaluation-at-0", "run-2"]
    assert recorder.state.config["seed"] == "mine"
    assert hf_trainer().train(resume_from_checkpoint="a/checkpoint-5").global_step == 10


def test_lightning_keeps_the_id_in_its_checkpoint_and_a_late_test_finds_its_fold():
    from lightning.pytorch.callbacks import ModelCheckpoint

    def attached(**arguments):
        trainer = lightning_trainer(**{"max_epochs": 1, **arguments})
        eventbus.attach(trainer, "jsonl:run.jsonl", name="cv")
        return trainer

    folds = [(attached(callbacks=[ModelCheckpoint(f"{n}", "a")], enable_checkpointing=True), Module()) for n in (1, 2)]
    for trainer, module in folds:
        trainer.fit(module, loader())
    for trainer, module in folds:
        trainer.test(module, loader())
    attached(max_epochs=2).fit(Module(), loader(), ckpt_path="1/a.ckpt")
    attached().validate(Module(), loader(), ckpt_path="2/a.ckpt")

    assert sorted(runs_with("test/loss")) == [("cv", 5), ("cv (2)", 5)]
    assert (runs_with("loss")[-1], [run for run, _ in runs_with("val/loss")]) == (("cv", 10), ["cv (2)"])
    assert torch.load("1/a.ckpt", weights_only=True)["eventbus"].keys() == {"id", "attempt"}


def test_a_sink_from_the_environment_gets_each_event_once(monkeypatch):
    made = []
    monkeypatch.setitem(registry.registered, "pager", lambda: made.append(Recorder()) or made[-1])
    monkeypatch.setenv("EVENTBUS_SINKS", "pager")
    trainer = lightning_trainer()
    eventbus.attach(trainer, "pager")
    trainer.fit(Module(), loader())

    assert [len(of_kind(sink.events, "run_end")) for sink in made] == [1]


def test_the_header_shows_what_differs_from_the_frameworks_defaults():
    def settings():
        return dict(re.findall(r"([\w.]+)=(\S+)", Path("log").read_text().partition("split")[0].partition(" step ")[0]))

    trainer = hf_trainer(learning_rate=0.01, label_names=["labels"])
    eventbus.attach(trainer, sinks="terminal:log", config={"seed": 42})
    trainer.train()
    assert {"learning_rate", "label_names", "seed", "per_device_train_batch_size"} <= settings().keys()
    assert len(settings()) < 16, settings()
    assert not {"adam_beta1", "weight_decay", "report_to", "do_eval"} & settings().keys()
