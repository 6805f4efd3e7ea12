"""A script gives the same results under `eventbus run`, and a framework's missing private name is told once."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from lightning_modules import Module
from support import of_kind, script
from trainers import hf_trainer, lightning_trainer, loader

import eventbus
from eventbus.adapters import _private
from eventbus.extending import WarnOnce

pytestmark = pytest.mark.filterwarnings("ignore")

KERAS = """
    import copy, gc, pickle, weakref, keras, numpy as np
    keras.utils.set_random_seed(0)
    x = np.ones((8, 3), "float32")
    model, callbacks = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)]), []
    model.compile("adam", "mse")
    seen = [model.fit(x, x[:, :1], batch_size=4, validation_data=(x, x[:, :1]), callbacks=callbacks).history]
    model.save("model.keras")
    for each in (keras.saving.load_model("model.keras"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        seen += [each.fit(x, x[:, :1], initial_epoch=1, epochs=2).history, int(each.optimizer.iterations)]
    seen += [keras.models.clone_model(model).compiled, sorted(vars(model)), callbacks, model.to_json()]
    model = weakref.ref(model)
    keras.backend.clear_session()
    gc.collect()
    seen.append(model() is None)
"""
LIGHTNING = """
    import pickle, torch
    from lightning_modules import Module
    from trainers import lightning_trainer, loader
    trainer, module = lightning_trainer(enable_checkpointing=True), Module()
    seen = [[type(each).__name__ for each in trainer.callbacks]]
    trainer.fit(module, loader(), loader(4))
    seen += [trainer.test(module, loader(4)), [type(each).__name__ for each in trainer.callbacks]]
    seen += [sorted(vars(trainer)), sorted(vars(trainer.strategy)), b"eventbus" in pickle.dumps(trainer)]
    trainer.save_checkpoint("last.ckpt")
    saved = torch.load("last.ckpt", weights_only=True)
    seen += [sorted(saved.keys() - {"eventbus"}), list(saved["callbacks"]), str(saved["state_dict"])]
    lightning_trainer().test(Module(), loader(4), ckpt_path="last.ckpt")
"""
HUGGING_FACE = """
    import inspect, logging, transformers
    from trainers import hf_trainer
    seen = []
    logging.getLogger("transformers.trainer").addFilter(lambda record: seen.append(record.getMessage()))
    settings = {"save_strategy": "epoch", "restore_callback_states_from_checkpoint": True, "logging_steps": 5}
    if "logging_dir" in inspect.signature(transformers.TrainingArguments).parameters:  # by default it has the time
        settings["logging_dir"] = "logs"
    hf_trainer(**settings).train()
    trainer = hf_trainer(num_train_epochs=3, **settings)
    seen += [trainer.train(resume_from_checkpoint=True).training_loss, trainer.evaluate()["eval_loss"]]
    seen += [open("out/checkpoint-15/trainer_state.json").read(), trainer.state.stateful_callbacks]
    seen.append(trainer.args.to_json_string())
"""


@pytest.mark.parametrize(
    ("source", "attempts"),
    [(KERAS, None), (LIGHTNING, [3]), (HUGGING_FACE, [3])],
    ids=["keras", "lightning", "huggingface"],
)
def test_a_script_sees_the_same_with_and_without_the_launcher(source, attempts, monkeypatch, tmp_path):
    seen = []
    for folder, launcher in (("alone", []), ("watched", [sys.executable, "-m", "eventbus", "run", "--"])):
        (tmp_path / folder).mkdir()
        monkeypatch.chdir(tmp_path / folder)
        command = script(source + "    import json\n    json.dump(seen, open('seen.json', 'w'))\n")
        result = subprocess.run([*launcher, *command], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        seen.append(json.loads(Path("seen.json").read_text()))

    assert seen[0] == seen[1]
    assert {run["status"] for run in eventbus.read_runs()} == {"finished"}
    assert attempts in (None, [run["attempts"] for run in eventbus.read_runs()])


def test_the_launcher_keeps_what_a_script_gives_its_logger():
    command = script("""
        from eventbus.adapters.lightning import EventBusLogger
        from lightning_modules import Module
        from trainers import lightning_trainer, loader
        lightning_trainer(logger=EventBusLogger("jsonl:own.jsonl", name="job", id="7")).fit(Module(), loader())
    """)
    subprocess.run([sys.executable, "-m", "eventbus", "run", "--", *command], capture_output=True, check=True)

    assert [(run["name"], run["id"], run["step"]) for run in eventbus.read_runs()] == [("job", "7", 10)]
    assert len(of_kind(eventbus.read_events("own.jsonl"), "step")) == 10


@pytest.mark.parametrize("kept", ["beside the state", "in the state", "from before another job saved"])
def test_a_hugging_face_checkpoint_names_the_attempt_that_saved_it(kept, recorder):
    eventbus.attach(trainer := hf_trainer(save_strategy="epoch"), [recorder])
    trainer.train()
    first, state = recorder.state.start, Path("out/checkpoint-10/trainer_state.json")
    if kept == "in the state":
        saved = json.loads(state.read_text())
        saved["stateful_callbacks"]["eventbus"] = {"id": first.id, "attempt": first.run}
        state.write_text(json.dumps(saved))
        state.with_name("eventbus.json").unlink()
    elif kept == "from before another job saved":
        hf_trainer(save_strategy="epoch", logging_steps=1).train()
    eventbus.attach(trainer := hf_trainer(num_train_epochs=3), [recorder])
    trainer.train(resume_from_checkpoint=True)

    assert recorder.state.start.continues == (() if kept == "from before another job saved" else (first.run,))


@pytest.fixture
def gone(monkeypatch, warned):
    """A function that gives the names which we have said are gone."""
    monkeypatch.setattr(_private, "_warn", WarnOnce())
    return lambda: [text.partition(" has no ")[2].partition(", so ")[0] for text in warned()]


def test_a_variable_or_method_that_hugging_face_has_renamed_is_told_once(gone, monkeypatch, bus, recorder):
    from transformers import Trainer

    from eventbus.adapters.huggingface import EventBusCallback

    code = Trainer.evaluation_loop.__code__
    names = tuple("batch" if name == "inputs" else name for name in code.co_varnames)
    monkeypatch.setattr(Trainer.evaluation_loop, "__code__", code.replace(co_varnames=names))
    monkeypatch.delattr(Trainer, "_save_checkpoint")
    hf_trainer(trainer={"callbacks": [EventBusCallback(bus=bus)]}, eval_strategy="epoch").train()
    eventbus.attach(trainer := hf_trainer(), bus=bus)
    trainer.train()

    assert gone() == ["variable 'inputs' in Trainer.evaluation_loop", "Trainer._save_checkpoint"]
    assert (len(of_kind(recorder.events, "eval_end")), len(of_kind(recorder.events, "step"))) == (2, 20)


def test_without_lightnings_private_values_the_steps_are_still_reported(gone, monkeypatch, bus, recorder):
    from lightning.pytorch import Trainer

    def only_for_lightning(trainer, results=Trainer._results.fget):
        if sys._getframe(1).f_globals["__name__"].startswith("eventbus"):
            raise AttributeError("_results")
        return results(trainer)

    monkeypatch.setattr(Trainer, "_results", property(only_for_lightning))
    eventbus.attach(trainer := lightning_trainer(), bus=bus)
    trainer.fit(Module(), loader(), loader(4))

    assert gone() == ["Trainer._results"]
    assert ["loss" in step.metrics for step in of_kind(recorder.events, "step")] == [True] * 10


@pytest.mark.parametrize(("name", "left"), [("_jax_state", []), ("_learning_rate", ["loss"])])
def test_without_a_private_name_of_keras_its_values_are_left_out(gone, bus, recorder, name, left):
    import keras
    import numpy as np

    class Hides:
        def __getattribute__(self, asked):
            if asked == name and sys._getframe(1).f_globals["__name__"].startswith("eventbus"):
                raise AttributeError(name)
            return super().__getattribute__(asked)

    class Model(Hides, keras.Sequential):
        pass

    class Optimizer(Hides, keras.optimizers.SGD):
        pass

    model = Model([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(Optimizer(), "mse")
    eventbus.attach(model, bus=bus)
    model.fit(np.ones((4, 1)), np.ones((4, 1)), batch_size=1)

    assert [each.rpartition(".")[2] for each in gone()] == [name]
    assert [list(step.metrics) for step in of_kind(recorder.events, "step")][:3] == [left] * 3
    assert recorder.state.step == 4
