"""Turns Keras's callback hooks into runs."""

import contextlib
import inspect
import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import keras
from eventbus import Session
from eventbus import events as ev
from eventbus.adapters._framework import Criterion, FrameworkCallback, PassTask, Task, guarded, intercept, release
from eventbus.adapters._samples import Sampler
from eventbus.adapters.keras._history import History, histories, history_now, steps_done
from eventbus.adapters.keras._steps import Steps
from eventbus.extending import Pass, RunOptions

_SPLITS: dict[PassTask, str] = {"evaluate": "test", "predict": "predict"}
_SAVING = ("save", "save_weights")
_attached: "weakref.WeakKeyDictionary[Any, EventBusCallback]" = weakref.WeakKeyDictionary()


class EventBusCallback(FrameworkCallback, keras.callbacks.Callback):  # type: ignore[misc]
    """Reports a Keras model's runs. It takes the arguments of `eventbus.attach`.

        model.fit(x, y, verbose=0, callbacks=[EventBusCallback(sinks=["auto", "tensorboard"])])

    Used this way, it sees a crash only as the process ends.
    """

    def _reset(self) -> None:
        super()._reset()
        keras.callbacks.Callback.__init__(self)
        self._watched: Any = None
        self._is_in_call = False
        self._others: list[Any] = []
        self._history = History()
        """That of the last model fitted. It stands in for a copy that has been loaded from a checkpoint."""
        self._fit: dict[str, Any] | None = None
        """The parameters of the fit in progress."""
        self._earlier_epochs = 0
        self._steps: Steps | None = None
        self._pass: Pass | None = None
        self._validation: Pass | None = None
        """One that is over, and waits for what other callbacks add to its result."""
        self._logs: Mapping[str, Any] = {}
        self._reported: set[str] = set()

    @classmethod
    def _attach(cls, model: Any, options: RunOptions, samples: bool | Sampler = False) -> "EventBusCallback":
        if samples:
            raise ValueError("samples= is not offered for Keras; call run.sample from a callback of your own")
        callback = _attached[model] = cls._attached([_attached.get(model)], options, samples)
        if not options.is_automatic:  # `eventbus run` leaves the model alone, and calls `_around_call` itself
            for method in ("fit", "evaluate", "predict"):
                intercept(model, method, callback._around_call)  # noqa: SLF001
        return callback

    def _around_call(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._is_in_call:
            return original(*args, **kwargs)
        try:
            call = inspect.signature(original).bind_partial(*args, **kwargs)
        except TypeError:  # Keras has its own words for this
            return original(*args, **kwargs)
        target = call.arguments if "callbacks" in call.signature.parameters else call.arguments.setdefault("kwargs", {})
        given = target.get("callbacks")
        if isinstance(given, keras.callbacks.CallbackList):
            return original(*args, **kwargs)
        others = keras.tree.flatten(given) if given else []
        callback = next((each for each in others if isinstance(each, EventBusCallback)), self)
        target["callbacks"] = others if callback in others else [*others, self]
        self._is_in_call = True
        try:
            return EventBusCallback._watch(callback, original, call, target)
        finally:
            self._is_in_call = False

    def _watch(self, original: Callable[..., Any], call: inspect.BoundArguments, target: dict[str, Any]) -> Any:
        self._others = target["callbacks"]
        if self._options.replaces_progress_bar:
            target["verbose"] = 0
        try:
            return original(*call.args, **call.kwargs)
        except BaseException as error:
            self._fail(original, error)
            raise
        finally:
            self._others = []
            self.set_model(None)  # or `_attached` would keep the model alive

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        self._watched = model  # on JAX, reading `self.model` copies the whole state back into the variables

    @guarded
    def _fail(self, method: Any, error: BaseException) -> None:
        with contextlib.suppress(Exception):  # the failure may have left no values
            if self._steps is not None:
                self._steps.settle(is_failing=True)
        if self._session is None and method.__name__ == "fit":
            self._begin("train", trained_by=None, model=getattr(method, "__self__", None))
        self._finish(error=error)

    def _finish(self, status: ev.Status | None = None, error: BaseException | None = None) -> None:
        try:
            if self._fit is not None:
                release(self._watched, "reset_metrics", self._around_reset)
                for method in _SAVING:
                    release(self._watched, method, self._around_saving)
                self._report_logs()
                self._remember()
        finally:
            self._fit = self._steps = self._pass = self._validation = None
            self._logs = {}
            self._end(status, error)

    def _remember(self) -> None:
        if (session := self._session) is not None:
            self._history = History(session.lineage, session.step, session.epoch or 0)
            with contextlib.suppress(Exception):  # an interrupted step on JAX has used up the optimizer's variables
                self._history = history_now(self._watched, session.lineage, session.step, session.epoch or 0)
            histories[self._watched] = self._history

    def _begin_for(self, task: Task, history: History, step: int, total: int | None = None) -> Session:
        model = self._watched
        config = {name: (self._fit or {}).get(name) for name in ("epochs", "steps")} if task == "train" else {}
        defaults = []
        if getattr(model, "optimizer", None) is not None:
            with contextlib.suppress(NotImplementedError):  # a schedule of the user's need not have `get_config`
                config["optimizer"] = model.optimizer.get_config()
                defaults = [f"optimizer.{name}" for name in _left_alone(model.optimizer, config["optimizer"])]
        return self._begin(
            task,
            trained_by=history.lineage if step else None,
            best=_criterion_among(self._others),
            start_step=step,
            total_steps=total,
            model=model,
            config=config,
            defaults=defaults,
        )

    @guarded
    def on_train_begin(self, logs: Any = None) -> None:
        self._fit = None
        self._finish("unknown")
        self._fit = dict(self.params or {})
        intercept(self._watched, "reset_metrics", self._around_reset)
        for method in _SAVING:  # no hook tells of a checkpoint
            intercept(self._watched, method, self._around_saving)

    def _around_saving(self, original: Callable[..., Any], filepath: Any, *args: Any, **kwargs: Any) -> Any:
        if (session := self._session) is None or not isinstance(filepath, str | os.PathLike):
            return original(filepath, *args, **kwargs)
        self._settle()
        session.begin_checkpoint()
        result = original(filepath, *args, **kwargs)
        session.checkpoint_saved(filepath)
        return result

    def _around_reset(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # Another callback may reset the means or evaluate the model, before our next hook has read the last step.
        self._settle()
        return original(*args, **kwargs)

    @guarded
    def _settle(self) -> None:
        if self._steps is not None:
            self._steps.settle()

    def _begin_fit(self, first_epoch: int, epochs: int | None, steps: int | None) -> Session:
        history = histories.get(self._watched, self._history if first_epoch else History())
        done = steps_done(self._watched, history, first_epoch, steps)
        # Keras counts each fit's epochs from 0 unless it is told otherwise.
        self._earlier_epochs = history.epoch if done and not first_epoch else 0
        total = done + (epochs - first_epoch) * steps if epochs and steps else None
        return self._begin_for("train", history, done, total)

    @guarded
    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._report_logs()
        epochs, steps = ((self._fit or {}).get(name) for name in ("epochs", "steps"))
        # Only now is the first epoch known, which a resume sets.
        session = self._session or self._begin_fit(epoch, epochs, steps)
        self._steps, self._logs, self._reported = Steps(session, self._watched, steps), {}, set()
        all_epochs = self._earlier_epochs + epochs if epochs else None
        session.revise_totals(epochs=all_epochs, epoch_steps=steps, steps_before_epoch=session.step)
        session.start_epoch(self._earlier_epochs + epoch + 1)

    @guarded
    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._session is not None and self._session.should_stop:
            self._watched.stop_training = True
        if self._steps is not None:
            self._steps.begin_batch(batch)

    @guarded
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._session is None or self._steps is None:
            return
        self._settle()
        for name in sorted(self._steps.lost):
            self._warn(
                ("lost", name),
                f"some steps have no {name!r}, because Keras's total for the epoch has grown too large to show them",
            )
        self._logs = logs or {}  # all callbacks share it, and those after ours may still add to it
        self._report_logs()
        self._session.end_epoch()

    def _report_logs(self) -> None:
        """Report what is new in the epoch's logs."""
        if self._session is None or self._steps is None:
            return
        training, results = {}, {}
        for name, value in self._logs.items():
            if name in self._reported or name == "learning_rate":
                continue
            if name.startswith("val_"):
                results[name.removeprefix("val_")] = value
            else:
                training[f"{name}_epoch" if name in self._steps.names else name] = value
        self._reported.update(self._logs)
        validation, self._validation = self._validation, None
        if validation is not None:
            validation.set(results)
            validation.end()
        elif results:
            self._session.emit(ev.EvalEnd, split="val", metrics=results)
        self._session.log(training)

    @guarded
    def on_train_end(self, logs: Any = None) -> None:
        if self._session is not None and self._watched.stop_training:
            self._session.note_early_stop()
        self._finish()

    @guarded
    def _begin_pass(self, task: PassTask) -> None:
        if self._fit is None or self._session is None:
            history = histories.get(self._watched, self._history)
            session = self._begin_for(task, history, history.step)
            self._pass = session.begin_pass(task, _SPLITS[task], (self.params or {}).get("steps"))
        else:
            self._settle()
            self._report_logs()
            self._pass = self._session.begin_pass(task, "val")

    @guarded
    def _end_pass(self, logs: Any) -> None:
        progress, self._pass = self._pass, None
        if progress is None:
            return
        progress.set(logs or {})
        if self._steps is not None and progress.task == "evaluate":
            self._validation = progress
        else:
            progress.end()
        if self._steps is None:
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
        for callback in callbacks:
            if isinstance(callback, kind) and getattr(callback, "save_best_only", True):
                monitor = callback.monitor if callback.monitor.startswith("val_") else f"{callback.monitor}_epoch"
                return monitor, callback.mode if callback.mode in ("min", "max") else None
    return None
