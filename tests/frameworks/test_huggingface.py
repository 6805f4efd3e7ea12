import copy
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from slow_device import on_device
from support import board_scalars, kinds, of_kind, outline, run_script
from trainers import Net, Stream, crash_at, examples, hf_trainer, same_weights
from transformers import EarlyStoppingCallback, ProgressCallback, TrainerCallback

import eventbus
from eventbus.adapters.huggingface import EventBusCallback


@pytest.fixture(params=["attach", "callback"])
def watched(request, bus):
    """Makes a trainer that reports to the recorder, in each of the two ways."""

    def make(model=None, trainer=None, **arguments):
        if request.param == "callback":
            callbacks = [*(trainer or {}).get("callbacks", []), EventBusCallback(bus=bus)]
            return hf_trainer(model, {**(trainer or {}), "callbacks": callbacks}, **arguments)
        made = hf_trainer(model, trainer, **arguments)
        eventbus.attach(made, bus=bus)
        return made

    return make


def test_a_run_with_accumulation_evaluation_and_checkpoints(watched, recorder):
    watched(
        gradient_accumulation_steps=2, eval_strategy="epoch", save_strategy="epoch", hub_token="a-hub-token-of-ours"
    ).train()

    epoch = "epoch_start step step step eval_start eval_end checkpoint epoch_end"
    assert outline(recorder.events) == f"run_start {epoch} {epoch} run_end"
    start, state = recorder.events[0], recorder.state
    assert (start.total_steps, start.model.parameters) == (6, 21)
    assert (start.config["gradient_accumulation_steps"], start.config["hub_token"]) == (2, "***")
    assert (state.status, state.step, state.epoch, state.total_epochs, state.epoch_steps) == ("finished", 6, 2, 2, 3)
    assert (state.best.name, state.latest["learning_rate"]) == ("eval/loss", 0.05)
    assert all(Path(event.path).is_dir() for event in of_kind(recorder.events, "checkpoint"))


def test_each_steps_loss_is_the_one_that_the_trainer_logs(bus, recorder):
    trainer = hf_trainer(gradient_accumulation_steps=2, logging_steps=1, lr_scheduler_type="linear")
    eventbus.attach(trainer, bus=bus)
    trainer.train()

    for step, log in zip(of_kind(recorder.events, "step"), trainer.state.log_history[:-1], strict=True):
        expected = {name: log[name] for name in ("loss", "grad_norm", "learning_rate")}
        assert step.metrics == pytest.approx(expected, abs=1e-4)
    assert not any("loss" in event.metrics for event in of_kind(recorder.events, "log"))


def test_the_bare_callback_has_the_losses_that_the_trainer_logs(bus, recorder):
    hf_trainer(trainer={"callbacks": [EventBusCallback(bus=bus)]}, logging_steps=4).train()

    assert [event.step for event in of_kind(recorder.events, "log") if "loss" in event.metrics] == [4, 8]


def test_a_loss_on_a_device_is_not_waited_for(device, bus, recorder):
    class Finish(TrainerCallback):
        def on_train_end(self, *args, **kwargs):
            assert of_kind(recorder.events, "step") == []
            device.run()

    trainer = hf_trainer(trainer={"callbacks": [Finish()]}, gradient_accumulation_steps=2, max_steps=2)
    trainer.training_step = lambda *args: on_device(0.25)
    eventbus.attach(trainer, bus=bus)
    ours = trainer.training_step
    trainer.training_step = lambda *args: ours(*args).as_subclass(torch.Tensor)
    trainer.train()

    assert [step.metrics["loss"] for step in of_kind(recorder.events, "step")] == [0.5, 0.5]
    assert device.synchronizations == 0


def test_nan_that_the_trainer_hides_is_reported(bus, recorder):
    trainer = hf_trainer(Net(fault=lambda call: math.nan if call == 3 else 1), logging_steps=1, max_steps=3)
    eventbus.attach(trainer, bus=bus)
    trainer.train()

    assert trainer.state.log_history[2]["loss"] == 0.0
    assert [math.isnan(step.metrics["loss"]) for step in of_kind(recorder.events, "step")] == [False, False, True]


def test_evaluate_train_evaluate_and_predict_twice(watched, recorder):
    trainer = watched(eval_on_start=True, eval_strategy="epoch", num_train_epochs=1)
    trainer.evaluate()
    trainer.train()
    trainer.evaluate(metric_key_prefix="train")
    trainer.predict(examples(12))
    trainer.predict(examples(24))

    starts = [(event.task, event.step) for event in of_kind(recorder.events, "run_start")]
    assert starts == [("evaluate", 0), ("train", 0), ("evaluate", 5), ("predict", 5), ("predict", 5)]
    assert {event.status for event in of_kind(recorder.events, "run_end")} == {"finished"}
    results = [(event.split, event.step, "loss" in event.metrics) for event in of_kind(recorder.events, "eval_end")]
    assert results == [("eval", 0, True), ("eval", 0, True), ("eval", 5, True), ("train", 5, True)]
    predictions = [(e.split, e.batches, e.total_batches) for e in of_kind(recorder.events, "predict_end")]
    assert predictions == [("test", 6, 6), ("test", 12, 12)]
    assert len(of_kind(recorder.events, "predict_step")) == 18


def test_named_sets_with_underscores_and_metrics_that_are_no_numbers(watched, recorder, warned):
    def compute_metrics(_):
        return {"embedding_loss": np.float32(2), "note": "text", "corr_img_x": np.eye(2)}

    sets = {"in_domain": examples(4), "in_domain_hard": Stream(examples(6))}
    trainer = watched(trainer={"eval_dataset": sets, "compute_metrics": compute_metrics}, eval_strategy="epoch")
    trainer.train()

    first, second = of_kind(recorder.events, "eval_end")[:2]
    assert (first.split, first.total_batches, first.metrics["embedding_loss"]) == ("eval_in_domain", 2, 2)
    assert (second.split, second.total_batches, second.batches) == ("eval_in_domain_hard", None, 3)
    assert {"loss", "embedding_loss"} < set(second.metrics)
    assert of_kind(recorder.events, "matrix")[0].values == ((1, 0), (0, 1))
    assert len(warned()) == 2


def test_resume_in_mid_epoch(watched, recorder):
    hf_trainer(save_strategy="steps", save_steps=7, num_train_epochs=3).train()
    watched(num_train_epochs=3).train(resume_from_checkpoint="out/checkpoint-7")

    assert (recorder.events[0].step, recorder.events[1].totals.steps_before_epoch) == (7, 5)
    positions = [(step.step, step.epoch) for step in of_kind(recorder.events, "step")]
    assert positions == [(8, 2), (9, 2), (10, 2), *((step, 3) for step in range(11, 16))]


def test_unsized_data_and_a_second_call(watched, recorder):
    trainer = watched(trainer={"train_dataset": Stream(examples(6))}, max_steps=7)
    trainer.train()
    trainer.train()

    assert [step.epoch for step in of_kind(recorder.events, "step")] == [1, 1, 1, 2, 2, 2, 3] * 2
    assert len({event.run for event in recorder.events}) == 2
    assert (recorder.state.status, recorder.state.fraction, recorder.state.total_epochs) == ("finished", 1, None)


def test_early_stopping_is_a_stop(watched, recorder):
    callbacks = [EarlyStoppingCallback(1, early_stopping_threshold=1e9)]
    watched(
        trainer={"callbacks": callbacks}, eval_strategy="epoch", metric_for_best_model="loss", num_train_epochs=9
    ).train()

    assert (recorder.state.status, recorder.state.step) == ("stopped", 10)


@pytest.mark.parametrize("strategy", ["steps", "epoch"])
def test_a_requested_stop_saves_a_checkpoint(bus, recorder, strategy):
    trainer = hf_trainer(Net(fault=lambda call: call == 3 and callback.request_stop()), save_strategy=strategy)
    callback = eventbus.attach(trainer, bus=bus)
    trainer.train()

    assert (recorder.state.status, recorder.state.step) == ("stopped", 3)
    assert [event.path for event in of_kind(recorder.events, "checkpoint")] == ["out/checkpoint-3"]
    assert Path("out/checkpoint-3").is_dir()


@pytest.mark.parametrize(("error", "status"), [(RuntimeError, "failed"), (KeyboardInterrupt, "interrupted")])
def test_a_crash_is_reported_and_the_trainer_can_go_on(bus, recorder, error, status):
    trainer = hf_trainer(Net(fault=crash_at(3, error)))
    eventbus.attach(trainer, bus=bus)
    with pytest.raises(error, match="planted"):
        trainer.train()
    trainer.train()

    crash, end = of_kind(recorder.events, "run_end")
    assert (crash.status, crash.step, end.status) == (status, 2, "finished")
    assert "in fault" in crash.error.traceback


@pytest.mark.parametrize(("where", "expected"), [("micro-batch", [1]), ("on_step_end", [1, 2])])
def test_a_crash_leaves_each_whole_step_and_no_part_of_one(where, expected):
    class Crash(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step == 2:
                raise RuntimeError("planted")

    def training_step(*args):
        step = trainer.state.global_step + 1
        calls.append(step)
        if where == "micro-batch" and calls.count(2) == 2:
            raise RuntimeError("planted")
        return torch.tensor(step / 2)

    trainer, calls = hf_trainer(trainer={"callbacks": [Crash()]}, gradient_accumulation_steps=2), []
    trainer.training_step = training_step
    eventbus.attach(trainer, sinks=[])
    with pytest.raises(RuntimeError, match="planted"):
        trainer.train()

    assert [(row["step"], row["loss"]) for row in eventbus.read_metrics("runs")] == [(n, n) for n in expected]


def test_a_crash_before_the_first_hook_is_reported(bus, recorder):
    trainer = hf_trainer()
    eventbus.attach(trainer, bus=bus)
    with pytest.raises(ValueError, match="checkpoint"):
        trainer.train(resume_from_checkpoint="nowhere")

    assert (kinds(recorder.events), recorder.state.status) == (["run_start", "run_end"], "failed")


def test_the_bare_callback_reports_a_crash_as_the_process_ends():
    result = run_script("""
        from trainers import Net, crash_at, hf_trainer
        from eventbus.adapters.huggingface import EventBusCallback
        hf_trainer(Net(fault=crash_at(3)), {"callbacks": [EventBusCallback("jsonl:run.jsonl")]}).train()
    """)

    *_, end = eventbus.read_events("run.jsonl")
    assert (result.returncode, end.status, end.error.message) == (1, "failed", "planted")


def test_a_retry_with_a_smaller_batch_is_a_new_run(bus, recorder):
    def out_of_memory(_):
        return RuntimeError("CUDA out of memory.")

    trainer = hf_trainer(Net(fault=crash_at(2, out_of_memory)), auto_find_batch_size=True)
    eventbus.attach(trainer, bus=bus)
    trainer.train()

    assert [(end.status, end.step) for end in of_kind(recorder.events, "run_end")] == [("failed", 1), ("finished", 20)]


@pytest.mark.parametrize("pruned", [False, True])
def test_each_trial_is_a_run_named_after_it(bus, recorder, pruned):
    import optuna

    class Pruner(optuna.pruners.BasePruner):
        def prune(self, study, trial):
            return trial.number == 1

    trainer = hf_trainer(trainer={"model_init": lambda: Net()}, eval_strategy="epoch" if pruned else "no")
    eventbus.attach(trainer, bus=bus, name="search")
    trainer.hyperparameter_search(
        lambda trial: {"learning_rate": trial.suggest_float("learning_rate", 0.01, 0.1)},
        n_trials=3,
        backend="optuna",
        pruner=Pruner(),
        hp_name=(lambda trial: f"t{trial.number}") if pruned else None,
    )

    starts, ends = of_kind(recorder.events, "run_start"), of_kind(recorder.events, "run_end")
    assert [start.name for start in starts] == [f"search-{'t' if pruned else 'trial-'}{n}" for n in range(3)]
    assert [end.status for end in ends] == ["finished", "stopped" if pruned else "finished", "finished"]
    assert {event.run for event in of_kind(recorder.events, "eval_end")} == {start.run for start in starts}
    assert all(start.config["trial"]["learning_rate"] == start.config["learning_rate"] for start in starts)


def test_the_trainers_displays_step_aside_only_for_ours(recorder):
    class Mine(ProgressCallback):
        pass

    def bars(trainer):
        return [type(each) for each in trainer.callback_handler.callbacks if isinstance(each, ProgressCallback)]

    trainer = hf_trainer(trainer={"callbacks": [Mine()]})
    eventbus.attach(trainer, "terminal")
    assert bars(trainer) == [Mine]
    eventbus.attach(trainer, ["terminal:train.log", recorder])
    assert bars(trainer) == [Mine, ProgressCallback]
    assert bars(hf_trainer(trainer={"callbacks": [EventBusCallback("tqdm")]})) == []

    trainer.train()
    assert [step.step for step in of_kind(recorder.events, "step")] == list(range(1, 11))
    assert recorder.state.training["loss"] > 0


def test_watching_changes_neither_weights_nor_logs(bus):
    def trained(watch):
        trainer = hf_trainer(Net(dropout=0.5), eval_strategy="steps", eval_steps=3, logging_steps=2)
        if watch:
            eventbus.attach(trainer, bus=bus, samples=lambda model, example: (torch.rand(1), model(**example)))
        trainer.train()
        return trainer.model, [(list(log), log.get("loss"), log.get("eval_loss")) for log in trainer.state.log_history]

    (model, logs), (watched_model, watched_logs) = trained(False), trained(True)
    assert same_weights(model, watched_model)
    assert logs == watched_logs


def test_copies_made_before_and_during_a_run_work():
    callback = EventBusCallback("jsonl:run.jsonl")
    copies = []

    def make_copies(call=2):
        if call == 2:
            copies.extend([copy.deepcopy(callback), pickle.loads(pickle.dumps(callback))])

    make_copies()
    hf_trainer(Net(fault=make_copies), {"callbacks": [callback]}).train()
    for each in copies:
        hf_trainer(trainer={"callbacks": [each]}).train()

    assert [(end.status, end.step) for end in of_kind(eventbus.read_events("run.jsonl"), "run_end")] == [
        ("finished", 10)
    ] * 5


def test_evaluations_before_and_after_training_share_its_tensorboard_folder():
    trainer = hf_trainer()
    eventbus.attach(trainer, "tensorboard:board")
    trainer.evaluate()
    trainer.train()
    trainer.evaluate()

    scalars = board_scalars("board")
    assert ([step for step, _ in scalars["eval/loss"]], len(scalars["train/loss"])) == ([0, 10], 10)
