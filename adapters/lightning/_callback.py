"""Turns Lightning's callback hooks into runs."""

import contextlib
import os
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from eventbus import Session
from eventbus.adapters._framework import FrameworkCallback, Lineage, Task, guarded, intercept, lineage_in, release
from eventbus.adapters._samples import Sampler
from eventbus.adapters.lightning._logger import options_of_logger
from eventbus.adapters.lightning._packages import base_class, derive_from_all, spawns_processes
from eventbus.adapters.lightning._passes import Passes
from eventbus.adapters.lightning._trainer import (
    batches_done,
    config_of,
    criterion_of,
    defaults_of,
    steps_per_epoch,
    total_steps,
)
from eventbus.adapters.lightning._training import Training
from eventbus.events import Status
from eventbus.extending import RunOptions

if TYPE_CHECKING:
    from lightning.pytorch import Callback
else:
    Callback = base_class("callbacks.Callback")

_TASKS: dict[str, Task] = {"fit": "train", "validate": "evaluate", "test": "evaluate", "predict": "predict"}
_SCRATCH_FILES = (".scale_batch_size_", ".lr_find_")  # checkpoints that the tuner writes and deletes again
_STEPS_KEY, _LINEAGE_KEY = "eventbus_steps", "eventbus"
_automatic: "weakref.WeakKeyDictionary[Any, EventBusCallback]" = weakref.WeakKeyDictionary()


class EventBusCallback(FrameworkCallback, Callback):
    """Reports a Lightning trainer's runs. It takes the arguments of `eventbus.attach`, and reports the same.

    Trainer(callbacks=[EventBusCallback(sinks=["auto", "tensorboard"])])
    """

    def _reset(self) -> None:
        super()._reset()
        derive_from_all(EventBusCallback, "callbacks.Callback")
        if self._samples is True:
            raise ValueError("for Lightning, samples must be a function of the module and an example")
        self._task: Task | None = None
        self._training: Training | None = None
        self._passes: Passes | None = None
        self._undo = contextlib.ExitStack()
        self._steps_at = (0, 0)
        """A `global_step`, and our step at that point."""
        self._step_saved: int | None = None
        self._was_stopped = False
        self._nested = 0
        self._loaded: dict[str, Any] | None = None
        self._trained_by: weakref.WeakKeyDictionary[Any, Lineage | None] = weakref.WeakKeyDictionary()
        """For each trainer, the attempt that made its weights."""

    @classmethod
    def _attach(cls, trainer: Any, options: RunOptions, samples: bool | Sampler = False) -> "EventBusCallback":
        if options.is_automatic:  # `eventbus run` leaves the trainer alone, and calls `_around_call` itself
            options = options_of_logger(trainer) or options
            callback = _automatic[trainer] = cls._attached([_automatic.get(trainer)], options, samples)
        else:
            callback = cls._attached(trainer.callbacks, options, samples)
            if callback not in trainer.callbacks:
                callback._join(trainer)  # noqa: SLF001
        return callback

    def _join(self, trainer: Any) -> None:
        # Checkpoints come last, as Lightning has them.
        trainer.callbacks.insert(len(trainer.callbacks) - len(trainer.checkpoint_callbacks), self)

    def _around_call(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        """Be one of the trainer's callbacks for the time of one call, unless it has one of ours."""
        trainer = method.__self__
        if any(isinstance(each, EventBusCallback) for each in trainer.callbacks):
            return method(*args, **kwargs)
        self._join(trainer)
        try:
            return method(*args, **kwargs)
        finally:
            trainer.callbacks[:] = [each for each in trainer.callbacks if each is not self]
            release(trainer.strategy, "load_checkpoint", self._around_loading)
            release(trainer.strategy, "save_checkpoint", self._around_saving)

    @guarded
    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._training is not None and stage != "fit":  # a test from inside a fit is part of its run
            self._nested += 1
            return
        self._task = _TASKS[stage]
        intercept(trainer.strategy, "load_checkpoint", self._around_loading)
        self._loaded = None
        if self._options.replaces_progress_bar:
            trainer.validate_loop.verbose = trainer.test_loop.verbose = False
            if getattr(trainer.progress_bar_callback, "is_enabled", False):
                trainer.progress_bar_callback.disable()
                self._undo.callback(trainer.progress_bar_callback.enable)

    def _session_for(self, trainer: Any) -> Session:
        """The session, started on first use.

        `setup` is too early: the resumed step is not known there, and Lightning has not yet set its SIGTERM handler.
        """
        if self._session is not None:
            return self._session
        module, step, total = trainer.lightning_module, self._step_of(trainer), None
        if self._task == "train":
            done = batches_done(trainer)
            before = step - done // trainer.accumulate_grad_batches
            per_step = len(trainer.optimizers) or 1
            total = total_steps(
                trainer, step=step, before_epoch=before, epoch_steps=steps_per_epoch(trainer), per_step=per_step
            )
        config, rank = config_of(trainer, module), trainer.global_rank or None
        if self._loaded is not None:
            self._trained_by[trainer] = lineage_in(self._loaded.get(_LINEAGE_KEY))
        session = self._begin(
            self._task or "train",
            trained_by=self._trained_by.get(trainer) if step or self._task != "train" else None,
            rank=rank,
            best=criterion_of(trainer),
            start_step=step,
            total_steps=total,
            model=module,
            config=config,
            defaults=defaults_of(trainer, module),
        )
        if self._task == "train":
            self._trained_by[trainer] = session.lineage
        return session

    def _step_of(self, trainer: Any) -> int:
        if self._task != "train" and self._loaded is not None:  # Lightning loads only the weights for an evaluation
            if steps_at := self._loaded[_STEPS_KEY]:
                return int(steps_at[1])
            return int(self._loaded["global_step"] or 0)
        if trainer.lightning_module.automatic_optimization:
            return int(trainer.global_step)
        if trainer.global_step == self._steps_at[0]:
            return self._steps_at[1]
        return int(min(trainer.global_step, trainer.fit_loop.epoch_loop.batch_progress.total.processed))

    @guarded
    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._training = Training(self._session_for(trainer), trainer)
        self._step_saved, self._was_stopped = None, False
        intercept(trainer.strategy, "save_checkpoint", self._around_saving)
        if trainer.world_size > 1:
            intercept(trainer.fit_loop.epoch_loop, "_on_before_fetch", self._around_fetching)
            self._undo.callback(release, trainer.fit_loop.epoch_loop, "_on_before_fetch", self._around_fetching)

    def _around_fetching(self, original: Callable[[], None]) -> None:
        # Ranks are compared by this wait, so it must not hold what other callbacks do on rank 0 alone.
        if self._session is not None:
            self._session.begin_wait()
        original()

    @guarded
    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if self._training is not None:
            self._training.start_epoch(trainer)

    @guarded
    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if self._training is not None:
            self._training.start_batch(trainer, batch_idx)

    @guarded
    def on_before_optimizer_step(self, trainer: Any, pl_module: Any, optimizer: Any) -> None:
        if self._training is not None:
            self._training.note_optimizer(trainer, optimizer)

    @guarded
    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._training is not None and self._session is not None and self._training.end_batch(trainer, outputs):
            self._steps_at = (self._training.global_step, self._session.step)
            if self._session.should_stop:
                self._stop(trainer)

    def _stop(self, trainer: Any) -> None:
        """Stop the fit. This lifts `min_epochs` and `min_steps`, which are meant to hold back only early stopping."""
        loop = trainer.fit_loop
        self._undo.callback(setattr, loop, "min_epochs", loop.min_epochs)
        self._undo.callback(setattr, loop.epoch_loop, "min_steps", loop.epoch_loop.min_steps)
        self._was_stopped = True
        trainer.should_stop, loop.min_epochs, loop.epoch_loop.min_steps = True, 0, None

    @guarded
    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if self._training is not None:
            self._training.take_late_logs()
            self._training.note_epoch_weights()

    @guarded
    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        if self._training is None or self._session is None:
            return
        self._training.end_epoch(trainer)
        folder = getattr(trainer.checkpoint_callback, "dirpath", None)
        if self._was_stopped and folder and self._step_saved != self._session.step:
            trainer.save_checkpoint(os.path.join(folder, f"stopped-step={trainer.global_step}.ckpt"))
        if trainer.should_stop:
            self._session.note_early_stop()

    @guarded
    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        self._session_for(trainer)  # a fit that had nothing left to do is a run too

    @guarded
    def _start_passes(self, trainer: Any, stage: str) -> None:
        if self._training is not None:
            self._training.take_late_logs()
        if not trainer.sanity_checking:
            self._passes = Passes(self._session_for(trainer), trainer, stage)

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        self._start_passes(trainer, "val")

    def on_test_start(self, trainer: Any, pl_module: Any) -> None:
        self._start_passes(trainer, "test")

    def on_predict_start(self, trainer: Any, pl_module: Any) -> None:
        self._start_passes(trainer, "predict")

    @guarded
    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if self._passes is not None:
            self._passes.start_batch(dataloader_idx)
            if not trainer.predicting:
                self._offer(batch)

    @guarded
    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if self._passes is not None:
            self._passes.end_batch()

    @guarded
    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        passes, self._passes = self._passes, None
        if passes is not None:
            passes.end()
            if callable(self._samples):
                self._sample(self._samples, pl_module)
            self._wait_again()

    def _wait_again(self) -> None:
        """Evaluating and saving each end the wait for a batch, which is then still to be fetched."""
        if self._training is not None and self._session is not None:
            self._session.begin_wait()

    on_test_batch_start = on_predict_batch_start = on_validation_batch_start
    on_test_batch_end = on_predict_batch_end = on_validation_batch_end
    on_test_end = on_predict_end = on_validation_end

    def _around_loading(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # `on_load_checkpoint` is called only in a fit.
        checkpoint = original(*args, **kwargs)
        self._loaded = {key: checkpoint.get(key) for key in (_LINEAGE_KEY, _STEPS_KEY, "global_step")}
        return checkpoint

    def _around_saving(
        self, original: Callable[..., Any], checkpoint: Any, filepath: Any, *rest: Any, **options: Any
    ) -> Any:
        # `on_save_checkpoint` is called before the write, and is not given the path.
        if self._session is not None:
            self._session.begin_checkpoint()
        result = original(checkpoint, filepath, *rest, **options)
        if self._session is not None and not os.path.basename(filepath).startswith(_SCRATCH_FILES):
            self._step_saved = self._session.step
            self._session.checkpoint_saved(str(filepath))
            self._wait_again()
        return result

    @guarded
    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if (lineage := self._trained_by.get(trainer)) is not None:
            checkpoint[_LINEAGE_KEY] = dict(lineage)
        if not pl_module.automatic_optimization:  # nothing else in the checkpoint says how many batches made a step
            checkpoint[_STEPS_KEY] = self._steps_at

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        self._steps_at = checkpoint.get(_STEPS_KEY, self._steps_at)

    @guarded
    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        # Setting up the data can fail before our `setup` has run. The parent of spawned processes leaves the report to
        # them.
        if not spawns_processes(trainer) and trainer.lightning_module is not None:
            self._task = self._task or _TASKS[trainer.state.fn]
            self._session_for(trainer)
            self._catch_up(trainer, exception)
            # The signal may have come before the run began to listen.
            self._finish(
                exception, "interrupted" if trainer.received_sigterm and isinstance(exception, SystemExit) else None
            )

    @guarded
    def _catch_up(self, trainer: Any, exception: BaseException) -> None:
        if self._training is not None:
            self._training.end_batch_after(exception, trainer)

    @guarded
    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._nested:
            self._nested -= 1
        else:
            self._finish(None)

    def _finish(self, error: BaseException | None, status: Status | None = None) -> None:
        self._task = self._training = self._passes = None
        self._nested = 0
        self._undo.close()
        self._end(status, error)
