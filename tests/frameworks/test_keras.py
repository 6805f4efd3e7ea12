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


def column(name):
    return {row["step"]: row[name] for row in eventbus.read_metrics("runs") if name in row}


def step_values(recorder, name="loss"):
    return [step.metrics.get(name) for step in of_kind(recorder.events, "step")]


def listed(*columns):
    rows = sorted(eventbus.read_runs(), key=lambda row: row["started"])
    return [tuple(row[column] for column in columns) for row in rows]


@pytest.mark.parametrize("outlier", [1000.0, np.inf, np.nan])
def test_the_losses_that_an_outlier_hides_are_left_out_until_the_next_epoch(bus, recorder, warned, outlier):
    targets = np.array([0.125, outlier, 0.125, 0.125], "float32")[:, None]
    model = frozen_model()
    model.trainable = False  # or NaN would get into the weights
    model.add_weight(shape=(), trainable=True)
    eventbus.attach(model, bus=bus)
    model.fit(0 * X[:4], targets, batch_size=1, epochs=2, shuffle=False)

    assert step_values(recorder) == pytest.approx([1 / 64, outlier**2, None, None] * 2, nan_ok=True)
    assert len([text for text in warned() if "some steps have no 'loss'" in text]) == (outlier == 1000)


def test_each_output_has_its_own_metrics_and_each_metric_its_own_meaning(bus, recorder):
    class Doubled(keras.metrics.MeanAbsoluteError):
        def result(self):
            return 2 * super().result()

    given = keras.Input((1,))
    model = keras.Model(given, [keras.layers.Dense(1, kernel_initializer="zeros", name=n)(given) for n in "ab"])
    of_b = ["mae", keras.metrics.RootMeanSquaredError("rmse"), Doubled("doubled"), keras.metrics.BinaryAccuracy("acc")]
    model.compile(keras.optimizers.SGD(0.0), ["mse", "mse"], metrics=[["mae"], of_b])
    eventbus.attach(model, bus=bus)
    model.fit(X[:3], [X[:3], 3 * X[:3]], batch_size=1, shuffle=False)

    names = ("a_mae", "b_mae", "b_rmse", "b_acc", "b_doubled")
    assert [step_values(recorder, name) for name in names] == [[0, 1, 2], [0, 3, 6], [0, 3, 6], [1, 0, 0], [None] * 3]
    assert recorder.state.latest["b_doubled"] == 6


@pytest.mark.parametrize(("at_once", "steps"), [(1, {1: 1, 2: 4, 3: 9}), (2, {2: 2.5, 3: 9})])
def test_a_generators_end_makes_no_step(at_once, steps):
    eventbus.attach(model := frozen_model(steps_per_execution=at_once), [])
    model.fit((X[n : n + 1], X[n : n + 1]) for n in (1, 2, 3))

    assert (column("loss"), listed("step")) == (steps, [(3,)])


@pytest.mark.parametrize("hook", ["on_train_batch_end", "on_epoch_end"])
def test_a_callback_that_evaluates_does_not_change_a_steps_values(bus, recorder, hook):
    model = frozen_model()
    if hook == "on_train_batch_end" and hasattr(model, "_enforce_jax_state_sharding"):
        pytest.skip("this Keras cannot go on with an epoch after `evaluate`")
    before = set(vars(model))

    class Evaluates(keras.callbacks.Callback):
        def look(self, *_, **__):
            self.model.evaluate(X, 100 * X, verbose=0)

    setattr(Evaluates, hook, Evaluates.look)
    model.fit(X, X, batch_size=4, shuffle=False, callbacks=[Evaluates(), EventBusCallback(bus=bus)])

    assert step_values(recorder)[0] == 3.5
    assert all(ours in (true, None) for ours, true in zip(step_values(recorder), (3.5, 31.5, 72.5), strict=True))
    assert hook == "on_train_batch_end" or None not in step_values(recorder)
    assert "reset_metrics" not in set(vars(model)) - before


def test_a_batch_that_is_interrupted_is_no_step():
    result = run_script(
        """
        import keras, numpy as np, eventbus
        class Interrupts(keras.layers.Layer):
            is_armed = False
            def call(self, x):
                if Interrupts.is_armed:
                    raise KeyboardInterrupt
                return x
        model = keras.Sequential([keras.Input((1,)), Interrupts(), keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile(keras.optimizers.SGD(0.0), "mse")
        arm = keras.callbacks.LambdaCallback(on_train_batch_end=lambda n, logs: setattr(Interrupts, "is_armed", n == 2))
        eventbus.attach(model, [])
        y = np.array([[2.0], [1e5], [1.0], [1.0]])
        model.fit(y, y, batch_size=1, shuffle=False, callbacks=[arm])
        """,
        env={"KERAS_BACKEND": "torch"},
    )

    assert "KeyboardInterrupt" in result.stderr
    assert (column("loss"), listed("status", "step")) == ({1: 4, 2: 1e10}, [("interrupted", 3)])


@pytest.mark.parametrize("how", ["initial_epoch", "again", "compiled_again", "new_callback"])
def test_a_second_fit_goes_on_from_the_first(how, warned):
    model = frozen_model()
    if how != "new_callback":
        eventbus.attach(model, [])
    for first, size in enumerate((2, 10, 5)):
        epochs = {"initial_epoch": first, "epochs": first + 1} if how in ("initial_epoch", "compiled_again") else {}
        if how == "compiled_again" and first == 1:
            model.compile(keras.optimizers.SGD(0.0), "mse")
        callbacks = [EventBusCallback([])] if how == "new_callback" else []
        model.fit(X, X, batch_size=size, validation_data=(X, X), verbose=0, callbacks=callbacks, **epochs)

    assert (list(column("loss")), list(column("val/loss"))) == ([1, 2, 3, 4, 5, 6, 7, 8], [5, 6, 8])
    assert [column("epoch")[step] for step in (5, 6, 8)] == [1, 2, 3]
    assert (listed("status", "step", "attempts"), warned()) == ([("finished", 8, 3)], [])


def test_a_loaded_model_goes_on_from_its_optimizers_count_and_a_new_optimizer_from_0():
    eventbus.attach(model := frozen_model(), [], id="7")
    model.fit(X, X, batch_size=2, verbose=0)
    model.save("model.keras")
    eventbus.attach(model := keras.saving.load_model("model.keras"), [], id="7")
    model.fit(X, X, batch_size=10, initial_epoch=1, epochs=2, verbose=0)
    model.compile("sgd", "mse")
    model.fit(X, X, batch_size=5, verbose=0)

    assert listed("step", "attempts") == [(6, 2), (2, 1)]


@pytest.mark.parametrize("ours_is_last", [True, False])
def test_what_a_callback_adds_to_the_logs_is_kept(recorder, ours_is_last):
    adds = keras.callbacks.LambdaCallback(on_epoch_end=lambda n, logs: logs.update(val_f1=[1, 3, 2][n], size=n))
    callbacks = [adds, EventBusCallback([recorder], monitor="val_f1", mode="max")]
    frozen_model().fit(X, X, epochs=3, validation_data=(X, X), callbacks=callbacks[:: 1 if ours_is_last else -1])

    assert (column("val/f1"), column("size")) == ({1: 1, 2: 3, 3: 2}, {1: 0, 2: 1, 3: 2})
    assert (column("val/loss"), listed("best", "best_step")) == ({1: 28.5, 2: 28.5, 3: 28.5}, [(3, 2)])
    assert len(of_kind(recorder.events, "eval_end")) == (3 if ours_is_last else 6)


def test_a_schedule_with_no_config_is_followed_under_accumulation(bus, recorder):
    class Counts(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return step / 1024

    model = frozen_model()
    model.compile(keras.optimizers.SGD(Counts(), gradient_accumulation_steps=2), "mse")
    rates = []
    note = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda n, logs: rates.append(note.model.optimizer.learning_rate)
    )
    eventbus.attach(model, bus=bus)
    model.fit(X, X, batch_size=2, callbacks=[note])

    assert step_values(recorder, "learning_rate") == list(map(float, rates))
