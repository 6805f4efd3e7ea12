import keras
import numpy as np
import pytest
from support import of_kind, outline, run_script

import eventbus
from eventbus.adapters.keras import EventBusCallback

pytestmark = pytest.mark.filterwarnings("ignore")

X = np.arange(10, dtype="float32")[:, None]


def frozen_model(**compiling):
    """It always says 0, so the loss of a batch is the mean of its squares."""
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), "mse", metrics=["mae"], **compiling)
    return model


@pytest.mark.parametrize("how", ["attach", "callback"])
def test_each_step_has_its_own_loss_and_each_epoch_keras_own_figures(bus, recorder, how, capfd):
    model = frozen_model()
    callbacks = [EventBusCallback(bus=bus)] if how == "callback" else eventbus.attach(model, bus=bus) and []
    history = model.fit(
        X, X, batch_size=4, epochs=2, shuffle=False, validation_data=(X[:3], X[:3]), callbacks=callbacks
    ).history

    steps = [(step.metrics["loss"], step.metrics["mae"]) for step in of_kind(recorder.events, "step")]
    assert steps == [(3.5, 1.5), (31.5, 5.5), (72.5, 8.5)] * 2
    assert (
        outline(recorder.events)
        == f"run_start {'epoch_start step step step eval_start eval_end epoch_end ' * 2}run_end"
    )
    state = recorder.state
    assert (state.latest["loss_epoch"], state.latest["val/loss"]) == pytest.approx(
        (history["loss"][-1], history["val_loss"][-1])
    )
    assert (state.status, state.step, state.total_steps, state.start.model.parameters) == ("finished", 6, 6, 2)


def test_a_resume_a_later_test_and_several_steps_at_once(recorder):
    model = frozen_model(steps_per_execution=2)
    eventbus.attach(model, ["jsonl:run.jsonl", recorder], name="job")
    stopper = keras.callbacks.EarlyStopping("val_mae", patience=9, mode="max")
    for first in (0, 1):
        model.fit(X, X, 2, first + 1, 0, [stopper], validation_data=(X, X), initial_epoch=first, shuffle=False)
    assert recorder.state.best[:3] == ("val/mae", 4.5, 5)
    model.evaluate(X, X)

    rows = eventbus.read_metrics("run.jsonl")
    assert [(row["run"], row["step"], row["loss"]) for row in rows] == [
        ("job", first + step, loss) for first in (0, 5) for step, loss in ((2, 3.5), (4, 31.5), (5, 72.5))
    ]
    assert rows[-1]["test/loss"] == 28.5


@pytest.mark.parametrize("what", ["crash", "stop"])
def test_a_crash_and_a_stop(bus, recorder, what):
    def disturb(epoch, logs):
        if epoch == 1:
            watcher.request_stop() if what == "stop" else 1 / 0

    watcher = eventbus.attach(model := frozen_model(), bus=bus)
    with pytest.raises(ZeroDivisionError) if what == "crash" else pytest.MonkeyPatch.context():
        model.fit(X, X, batch_size=5, epochs=9, callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=disturb)])
    model.save("model.keras")

    assert (recorder.state.status, recorder.state.step) == {"crash": ("failed", 2), "stop": ("stopped", 3)}[what]
    assert keras.saving.load_model("model.keras").count_params() == 2


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_either_backend_gives_the_same_weights_and_jax_needs_no_torch(backend):
    source = """
        import sys
        if sys.argv[1] == "jax":
            class NoTorch:
                def find_spec(self, name, *_):
                    if name == "torch":
                        raise ModuleNotFoundError(name=name)
            sys.meta_path.insert(0, NoTorch())
        import keras, numpy as np, eventbus
        x = np.linspace(0, 1, 8, dtype="float32")[:, None]

        def trained(watch):
            keras.utils.set_random_seed(0)
            model = keras.Sequential([keras.Input((1,)), keras.layers.Dropout(0.2), keras.layers.Dense(1)])
            model.compile(keras.optimizers.SGD(keras.optimizers.schedules.ExponentialDecay(0.5, 1, 0.5)), "mse")
            if watch:
                eventbus.attach(model, ["jsonl:run.jsonl", "tensorboard"])
            return model.fit(x, x, batch_size=4, verbose=0).history["loss"][0], model.get_weights()[0].item()

        assert trained(False) == (ours := trained(True))
        print(ours[0])
    """
    result = run_script(source, backend, env={"KERAS_BACKEND": backend})

    assert result.returncode == 0, result.stderr
    rows = eventbus.read_metrics("run.jsonl")
    assert sum(row["loss"] for row in rows) / 2 == pytest.approx(float(result.stdout))
    assert [row["learning_rate"] for row in rows] == [0.5, 0.25]
