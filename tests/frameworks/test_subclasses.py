"""Trainers as people really use them: subclassed, nested, tuned and on several processes."""

import json
from pathlib import Path

import lightning.pytorch as pl
import pytest
import torch
import transformers
from lightning_modules import Module
from support import of_kind, run_script, torchrun
from tiny_language import TRL_OPTIONS, saved_model
from trainers import Net, examples, hf_trainer, lightning_trainer, loader

import eventbus
from eventbus.adapters.huggingface import EventBusCallback

pytestmark = pytest.mark.filterwarnings("ignore")


def steps_of(name):
    return [row["step"] for row in eventbus.read_metrics("run.jsonl") if name in row]


class Chatty(transformers.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, **_):
        outputs = model(**inputs)
        self.log({"part": outputs["loss"].item()})
        return (outputs["loss"], outputs) if return_outputs else outputs["loss"]

    def evaluate(self, eval_dataset=None, ignore_keys=None, metric_key_prefix="eval"):
        self.log({"eval_before": 1})
        metrics = self.evaluation_loop(self.get_eval_dataloader(eval_dataset), description="Evaluation").metrics
        self.log({**metrics, "eval_f1": 0.7})
        self.control.should_evaluate = False
        return metrics


@pytest.mark.parametrize("how", ["attach", "callback"])
def test_whatever_a_subclass_or_callback_logs_lands_on_its_step_and_split(how):
    class Logs(transformers.TrainerCallback):
        def on_train_begin(self, *_, **__):
            trainer.log({"at_begin": 1})

        def on_step_end(self, *_, **__):
            trainer.log({"at_step_end": 1})

    callbacks = [Logs(), *[EventBusCallback("jsonl:run.jsonl")] * (how == "callback")]
    arguments = hf_trainer(eval_strategy="epoch", gradient_accumulation_steps=3).args
    trainer = Chatty(Net(), arguments, train_dataset=examples(12), eval_dataset=examples(4), callbacks=callbacks)
    if how == "attach":
        eventbus.attach(trainer, "jsonl:run.jsonl")
    trainer.train()
    trainer.log({"afterwards": 1, "test_score": 1})

    assert [steps_of(name) for name in ("at_begin", "part", "at_step_end")] == [[0], [1, 2, 3, 4], [1, 2, 3, 4]]
    assert [steps_of(name) for name in ("eval/before", "eval/f1", "afterwards", "test/score")] == [
        [2, 4],
        [2, 4],
        [4],
        [4],
    ]
    rows = eventbus.read_metrics("run.jsonl")
    assert all(row["eval/part"] == pytest.approx(row["eval/loss"]) for row in rows if "eval/f1" in row)
    assert all(row["part"] == pytest.approx(row["loss"]) for row in rows if "loss" in row)


def test_a_pickled_trainer_reports_its_own_run_as_a_ray_trial_does():
    # In a process of its own: once any trainer has trained, Accelerate's shared state no longer pickles.
    run_script("""
        import pickle, eventbus
        from trainers import hf_trainer
        eventbus.attach(trainer := hf_trainer(), "jsonl:run.jsonl", name="job")
        for pickled in [pickle.dumps(trainer)] * 2:
            pickle.loads(pickled).train()
    """)

    assert [row["run"] for row in eventbus.read_metrics("run.jsonl")] == ["job"] * 10 + ["job (2)"] * 10


def test_on_two_processes_a_steps_loss_is_a_true_mean():
    saved_model()
    result = torchrun("""
        import torch, transformers as hf, eventbus
        from torch.distributed.fsdp import FullyShardedDataParallel
        from eventbus.adapters.pytorch import count_parameters

        def example(length):
            labels = torch.full((32,), 3)
            labels[: 32 - length] = -100
            return {"input_ids": torch.full((32,), 3), "labels": labels}

        class Wraps(hf.Trainer):
            def compute_loss(self, *args, **kwargs):
                return super().compute_loss(*args, **kwargs)

        class IgnoresTheCount(hf.Trainer):
            def compute_loss(self, model, inputs, **_):
                return model(**inputs).loss / 2

        for kind in (hf.Trainer, Wraps, IgnoresTheCount):
            args = hf.TrainingArguments("out", per_device_train_batch_size=1, gradient_accumulation_steps=2,
                max_steps=4, learning_rate=0.0, logging_steps=1, save_strategy="no", report_to=[],
                use_cpu=True, ddp_backend="gloo")
            model = hf.AutoModelForCausalLM.from_pretrained("model")
            trainer = kind(model, args, train_dataset=[example(2 + 7 * n % 29) for n in range(16)])
            eventbus.attach(trainer, "jsonl:run.jsonl")
            trainer.train()
        whole = count_parameters(model)
        sharded = FullyShardedDataParallel(model, device_id=torch.device("cpu"), use_orig_params=True)
        assert count_parameters(sharded) == whole
    """)

    assert result.returncode == 0, result.stderr
    rows = eventbus.read_metrics("run.jsonl")
    # Every token has the same loss, so every true mean is the same.
    assert [row["loss"] for row in rows] == pytest.approx([rows[0]["loss"]] * 12, rel=1e-3)


def test_peft_settings_are_recorded_and_a_checkpoint_that_is_only_evaluated_has_its_step(recorder):
    from peft import LoraConfig, get_peft_model

    data = {
        "train_dataset": (rows := [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 4),
        "eval_dataset": rows,
    }

    def attached(folder, wrap=lambda model: model):
        trainer = hf_trainer(
            wrap(transformers.AutoModelForCausalLM.from_pretrained(folder)), data, save_strategy="epoch"
        )
        eventbus.attach(trainer, ["jsonl:run.jsonl", recorder], name="job")
        return trainer

    attached(saved_model()).train()
    attached("out/checkpoint-2").evaluate()
    assert [(row["run"], row["step"]) for row in eventbus.read_metrics("run.jsonl") if "eval/loss" in row] == [
        ("job", 2)
    ]
    attached("model", lambda model: get_peft_model(model, LoraConfig(r=3, target_modules=["q_proj"]))).train()
    assert recorder.state.config["peft"]["r"] == 3


def test_samples_under_dpo_expect_the_chosen_answer_and_under_grpo_say_why_not(recorder, warned):
    import trl
    from datasets import Dataset

    pairs = Dataset.from_list([{"prompt": "is the sky", "chosen": " GOOD GOOD", "rejected": " BAD BAD"}] * 4)
    options = {"output_dir": "out", "max_steps": 4, "eval_strategy": "steps", "eval_steps": 1, **TRL_OPTIONS}
    data = {"train_dataset": pairs, "eval_dataset": pairs}
    grpo = trl.GRPOConfig(**{**options, "max_steps": 1}, num_generations=2, max_completion_length=2)
    for trainer in (
        trl.DPOTrainer(saved_model(), args=trl.DPOConfig(**options), **data),
        trl.GRPOTrainer("model", lambda completions, **_: [1.0] * len(completions), grpo, **data),
    ):
        eventbus.attach(trainer, [recorder], samples=True)
        trainer.train()

    assert [(each.input, each.expected) for each in of_kind(recorder.events, "sample")] == [
        ("is the sky", "GOOD GOOD")
    ] * 4
    assert ["Under GRPO, use its log_completions" in text for text in warned()] == [True]


@pytest.mark.parametrize(
    ("monitor", "key", "options", "loaders"),
    [
        ("score", "score", {}, 1),
        ("valid/acc/top1", "valid/acc/top1", {}, 1),
        ("val_acc_epoch", "val_acc", {"on_step": True, "on_epoch": True}, 1),
        ("val_acc/dataloader_idx_1", "val_acc", {}, 2),
        ("val_acc", "val_acc", {"add_dataloader_idx": False}, 2),
        ("train_acc", "train_acc", {}, 1),
    ],
)
def test_best_is_the_checkpoint_callbacks_under_any_name(recorder, warned, monitor, key, options, loaders):
    class Scored(Module):
        def training_step(self, batch, index):
            self.log("train_acc", [0.5, 0.9, 0.6][self.current_epoch] if index == 4 else 1.0)
            return super().training_step(batch, index)

        def validation_step(self, batch, index, dataloader_idx=0):
            self.log("val_loss", 3.0 - self.current_epoch)
            if dataloader_idx == loaders - 1 and key != "train_acc":
                self.log(key, [0.5, 0.9, 0.6][self.current_epoch], **options)

    saver = pl.callbacks.ModelCheckpoint("saved", monitor=monitor, mode="max")
    eventbus.attach(
        trainer := lightning_trainer(max_epochs=3, callbacks=[saver], enable_checkpointing=True), [recorder]
    )
    trainer.fit(Scored(), loader(), [loader(2)] * loaders)

    assert (recorder.state.best.value, recorder.state.best.step, warned()) == (saver.best_model_score.item(), 10, [])


def test_a_test_inside_a_fit_and_a_tuners_scratch_file_leave_the_run_right(recorder):
    class Own(Module):
        batch_size = 2

        def train_dataloader(self):
            return torch.utils.data.DataLoader(examples(16), self.batch_size)

        val_dataloader = train_dataloader

        def configure_optimizers(self):
            first, last = self.net.layers[0], self.net.layers[2]
            return torch.optim.SGD([{"params": first.parameters(), "lr": 0.25}, {"params": last.parameters()}], 0.125)

    class Meddles(pl.callbacks.BatchSizeFinder):
        def on_test_start(self, *_):
            pass

        def on_train_epoch_end(self, trainer, module):
            state = trainer.state.fn, trainer.state.stage
            trainer.test(module, loader(2), verbose=False)
            trainer.state.fn, trainer.state.stage = state

    eventbus.attach(trainer := lightning_trainer(callbacks=[Meddles(max_trials=1)], limit_val_batches=0), [recorder])
    trainer.fit(module := Own())

    state, half = recorder.state, trainer.global_step // 2
    assert [(e.split, e.step) for e in of_kind(recorder.events, "eval_end")] == [("test", half), ("test", 2 * half)]
    assert [len(of_kind(recorder.events, kind)) for kind in ("run_end", "step", "checkpoint")] == [1, 2 * half, 0]
    assert (state.latest["learning_rate"], state.latest["learning_rate/group_1"]) == (0.25, 0.125)
    assert state.config["trainer"]["batch_size"] == module.batch_size


@pytest.mark.parametrize("saved", [{"every_n_train_steps": 5}, {"every_n_train_steps": 3}, {"every_n_epochs": 1}])
def test_a_resume_starts_with_the_true_total(recorder, saved):
    saver = pl.callbacks.ModelCheckpoint("saved", **saved)
    lightning_trainer(max_epochs=1, callbacks=[saver], enable_checkpointing=True).fit(Module(), loader())
    eventbus.attach(trainer := lightning_trainer(max_epochs=3), [recorder])
    trainer.fit(Module(), loader(), ckpt_path=saver.best_model_path)

    assert recorder.state.start.total_steps == trainer.global_step == 15


class ForTheCommandLine(Module):
    def __init__(self, rate: float = 0.05):
        super().__init__(rate)

    def train_dataloader(self):
        return loader()


def test_lightning_clis_config_is_recorded(monkeypatch):
    from lightning.pytorch.cli import LightningCLI

    monkeypatch.setenv("EVENTBUS_SINKS", "jsonl:run.jsonl")
    monkeypatch.setattr("sys.argv", ["train"])
    callbacks = [{"class_path": "eventbus.adapters.lightning.EventBusCallback"}]
    trainer = {"max_epochs": 1, "limit_val_batches": 0, "accelerator": "cpu", "callbacks": callbacks}
    Path("settings.json").write_text(json.dumps({"seed_everything": 7, "model": {"rate": 0.25}, "trainer": trainer}))
    LightningCLI(ForTheCommandLine, args=["fit", "--config", "settings.json"])

    settings = next(eventbus.read_events("run.jsonl")).config["cli"]
    assert (settings["seed_everything"], settings["model"]["rate"]) == (7, 0.25)
