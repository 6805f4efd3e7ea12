"""Turns Keras's callback hooks into runs."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import keras
from eventbus import Session
from eventbus.adapters._framework import Criterion, FrameworkCallback, Lineage, PassTask, Task, guarded, intercept
from eventbus.adapters._samples import Sampler
from eventbus.adapters.keras._means import StepValues, learning_rate
from eventbus.extending import Pass, RunOptions

_SPLITS: dict[PassTask, str] = {"evaluate": "test", "predict": "predict"}


class EventBusCallback(FrameworkCallback, keras.callbacks.Callback):  # type: ignore[misc]
    """Reports a Keras model's runs. It takes the arguments of `eventbus.attach`.

        model.fit(x, y, verbose=0, callbacks=[EventBusCallback(sinks=["auto", "tensorboard"])])

    Used this way, it sees a crash only as the process ends. It has no hook for a batch's end, because then Keras
    waits for the device at every step. A step is reported when the next begins.
    """

    def _reset(self) -> None:
        super()._reset()
        keras.callbacks.Callback.__init__(self)
        self._pass: Pass | None = None
        self._values = StepValues()
        self._trained_by: Lineage | None = None
        self._fit: dict[str, Any] | None = None
        """The parameters of the fit in progress."""
        self._others: list[Any] = []
        self._epoch_began_at = self._last_step = 0
        self._unreported: int | None = None
        """The index of the batch that has begun."""
        self._per_step_names: set[str] = set()

    @classmethod
    def _attach(cls, model: Any, options: RunOptions, samples: bool | Sampler = False) -> "EventBusCallback":
        if samples:
            raise ValueError("samples= is not offered for Keras; call run.sample from a callback of your own")
        earlier = getattr(getattr(model.fit, "func", None), "__self__", None)
        return cls._wrap(cls._attached([earlier], options, samples), model)

    def _wrap(self, model: Any) -> "EventBusCallback":
        # A script may predict thousands of times, so that is reported only on request.
        for method in ("fit", "evaluate", *["predict"] * (not self._options.is_automatic)):
            intercept(model, method, self._around_call)
        return self

    def _around_call(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind_partial(*args, **kwargs)
        target = call.arguments if "callbacks" in call.signature.parameters else call.arguments.setdefault("kwargs", {})
        given = target.get("callbacks")
        if isinstance(given, keras.callbacks.CallbackList) or self._session is not None:  # a call inside a fit
            return original(*args, **kwargs)
        others = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
        callback = next((each for each in others if isinstance(each, EventBusCallback)), self)
        target["callbacks"] = others if callback is not self or self in others else [*others, self]
        return EventBusCallback._watch(callback, original, call, target)

    def _watch(self, original: Callable[..., Any], call: inspect.BoundArguments, target: dict[str, Any]) -> Any:
        self._others = target["callbacks"]
        if self._options.replaces_progress_bar:
            target["verbose"] = 0
        try:
            return original(*call.args, **call.kwargs)
        except BaseException as error:
            self._fail(original, error)
            raise

    @guarded
    def _fail(self, method: Any, error: BaseException) -> None:
        with contextlib.suppress(Exception):  # the failure may have left no values
            self._report_step()
        if self._session is None and method.__name__ == "fit":
            self._begin("train", trained_by=None, model=getattr(method, "__self__", None))
        self._fit = self._pass = None
        self._end(error=error)

    def _begin_for(self, task: Task, step: int, total: int | None = None) -> Session:
        model, trained_by = self._model, self._trained_by if step else None
        config = {name: (self._fit or {}).get(name) for name in ("epochs", "steps")} if task == "train" else {}
        defaults = []
        if getattr(model, "optimizer", None) is not None:
            config["optimizer"] = model.optimizer.get_config()
            defaults = [f"optimizer.{name}" for name in _left_alone(model.optimizer, config["optimizer"])]
        best = _criterion_among(self._others)
        return self._begin(
            task,
            trained_by=trained_by,
            best=best,
            start_step=step,
            total_steps=total,
            model=model,
            config=config,
            defaults=defaults,
        )

    @guarded
    def on_train_begin(self, logs: Any = None) -> None:
        self._end("unknown")
        self._fit, self._unreported, self._per_step_names = dict(self.params or {}), None, set()

    @guarded
    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        epochs, steps = ((self._fit or {}).get(name) for name in ("epochs", "steps"))
        if (session := self._session) is None:  # only now is the first epoch known, which a resume sets
            done = epoch * steps if steps else self._last_step if epoch else 0
            session = self._begin_for("train", done, epochs * steps if epochs and steps else None)
            self._trained_by = session.lineage
        self._epoch_began_at, self._values = session.step, StepValues()
        session.revise_totals(epochs=epochs, epoch_steps=steps, steps_before_epoch=session.step)
        session.start_epoch(epoch + 1)

    @guarded
    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._report_step(batch)
        self._unreported = batch
        if self._session is not None and self._session.should_stop:
            self._model.stop_training = True

    def _report_step(self, batches_done: int | None = None) -> None:
        began, self._unreported = self._unreported, None
        if began is None or self._session is None:
            return
        if batches_done is None:
            at_once, most = self._model.steps_per_execution, (self._fit or {}).get("steps")
            batches_done = min(began + at_once, most or began + at_once)
        values = self._values.since_last(self._model)
        self._per_step_names.update(values)
        self._last_step = self._epoch_began_at + batches_done
        self._session.record({**values, **learning_rate(self._model)}, self._last_step)

    @guarded
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._report_step()
        if (session := self._session) is not None:
            own = {
                name: value
                for name, value in (logs or {}).items()
                if not name.startswith("val_") and name != "learning_rate"
            }
            session.log(
                {f"{name}_epoch" if name in self._per_step_names else name: value for name, value in own.items()}
            )
            session.end_epoch()

    @guarded
    def on_train_end(self, logs: Any = None) -> None:
        if self._session is not None and self._model.stop_training:
            self._session.note_early_stop()
        self._fit = None
        self._end()

    @guarded
    def _begin_pass(self, task: PassTask) -> None:
        self._report_step()
        if self._fit is None or self._session is None:
            self._pass = self._begin_for(task, self._last_step).begin_pass(
                task, _SPLITS[task], (self.params or {}).get("steps")
            )
        else:
            self._pass = self._session.begin_pass(task, "val")

    @guarded
    def _end_pass(self, logs: Any) -> None:
        progress, self._pass = self._pass, None
        if progress is not None:
            progress.set(logs or {})
            progress.end()
        if self._fit is None:
            self._end()

    def on_test_begin(self, logs: Any = None) -> None:
        self._begin_pass("evaluate")

    def on_predict_begin(self, logs: Any = None) -> None:
        self._begin_pass("predict")

    @guarded
    def on_test_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._pass is not None:
            self._pass.advance(batch + 1 - self._pass.batches)

    on_predict_batch_begin = on_test_batch_begin

    def on_test_end(self, logs: Any = None) -> None:
        self._end_pass(logs)

    on_predict_end = on_test_end


def _left_alone(optimizer: Any, settings: Any) -> list[str]:
    """The optimizer's settings that are at their defaults, except its name and rate, which are always worth showing."""
    usual = {name: each.default for name, each in inspect.signature(type(optimizer)).parameters.items()}
    return [name for name in settings if name not in ("name", "learning_rate") and settings[name] == usual.get(name)]


def _criterion_among(callbacks: list[Any]) -> Criterion | None:
    for kind in (keras.callbacks.ModelCheckpoint, keras.callbacks.EarlyStopping):
        for callback in (
            each for each in callbacks if isinstance(each, kind) and getattr(each, "save_best_only", True)
        ):
            monitor = callback.monitor if callback.monitor.startswith("val_") else f"{callback.monitor}_epoch"
            return monitor, callback.mode if callback.mode in ("min", "max") else None
    return None
