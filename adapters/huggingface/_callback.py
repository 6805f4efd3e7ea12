"""Adds to the hooks what only the trainer's own methods show: each step's loss, and how a call ends."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from transformers import Trainer

from eventbus import events as ev
from eventbus.adapters._arguments import default_sinks
from eventbus.adapters._framework import PassTask, guarded, intercept
from eventbus.adapters._private import locals_of, private, tell_gone
from eventbus.adapters._samples import Sampler
from eventbus.adapters.huggingface._hooks import Hooks
from eventbus.adapters.huggingface._text import check_text_model
from eventbus.adapters.huggingface._work import WorkCounter
from eventbus.extending import RunOptions


class EventBusCallback(Hooks):
    """Reports a `Trainer`'s runs. It takes the arguments of `eventbus.attach`.

        Trainer(model, args, callbacks=[EventBusCallback(sinks=["auto", "tensorboard"])])

    Used this way, it gets a loss only when the trainer logs one, and sees a crash only as the process ends.
    """

    def _reset(self) -> None:
        super()._reset()
        self._trainer: Any = None
        self._open_calls = 0
        self._is_searching = False
        self._work: WorkCounter | None = None
        self._is_fetching = self._has_trained_since_fetch = False

    @classmethod
    def _attach(cls, trainer: Any, options: RunOptions, samples: bool | Sampler = False) -> "EventBusCallback":
        if samples is True:
            check_text_model(trainer.model, _tokenizer_of(trainer))
        return cls._wrap(cls._attached(trainer.callback_handler.callbacks, options, samples), trainer)

    def _wrap(self, trainer: Any) -> "EventBusCallback":
        if self not in trainer.callback_handler.callbacks:
            trainer.callback_handler.add_callback(self)
        self._arrange_displays(trainer.callback_handler)
        for method in ("train", "evaluate", "predict", "hyperparameter_search"):
            intercept(trainer, method, _Call(self._around_call, trainer, method))
        intercept(trainer, "get_batch_samples", self._around_fetching)
        intercept(trainer, "training_step", self._around_training_step)
        intercept(trainer, "evaluation_loop", self._around_evaluation_loop)
        # No hook tells of these: the state saved beside the final model, and a checkpoint made on SIGTERM.
        for method in ("save_state", "_save_checkpoint"):
            intercept(trainer, method, _Call(self._around_saving, trainer, method))
        return self

    def _around_saving(self, trainer: Any, method: str, call: Callable[[], Any]) -> Any:
        if self._session is not None and method != "save_state":
            self._session.begin_checkpoint()
        result = call()
        self._keep_lineage(trainer.args, trainer.state, is_checkpoint=method != "save_state")
        return result

    def _around_call(self, trainer: Any, method: str, call: Callable[[], Any]) -> Any:
        """Wrap `train`, `evaluate` and the like.

        These calls nest: training evaluates, and evaluating several sets evaluates each.
        """
        if method == "train" and self._is_searching:
            self._end()  # the last trial's run stayed open for the evaluation that may follow it
        is_outermost = not self._open_calls
        self._trainer, self._ends_in_hooks = trainer, False
        self._is_searching |= method == "hyperparameter_search"
        self._open_calls += 1
        try:
            return call()
        except BaseException as error:
            if self._logs is not None:
                self._logs.current_pass = None
            if is_outermost or method == "train":
                self._fail(method, error)
            raise
        finally:
            self._open_calls -= 1
            self._end_any_pass()
            if is_outermost:
                self._is_searching, self._ends_in_hooks = False, True
                self._end()

    @guarded
    def _fail(self, method: str, error: BaseException) -> None:
        if self._session is None and method != "hyperparameter_search":  # it failed before any hook
            task: Any = method
            self._begin_for(task, self._trainer.args, self._trainer.state, self._trainer.model)
        self._catch_up(self._trainer.state)
        self._end(error=error)

    @guarded
    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self._open_calls and self._session is not None and args.auto_find_batch_size:
            self._session.emit(ev.Message, level="error", text="out of memory; trying a smaller batch size")
            self._end("failed")
        super().on_train_begin(args, state, control, **given)
        self._work = WorkCounter() if self._open_calls else None
        if self._open_calls:  # each trial has an accelerator of its own
            intercept(self._trainer.accelerator, "clip_grad_norm_", self._around_clipping)
            if args.world_size > 1:
                intercept(self._trainer.accelerator, "gather", self._around_gathering)

    def _around_fetching(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._has_trained_since_fetch = False
        if self._session is None or self._trainer.args.world_size == 1:
            return original(*args, **kwargs)
        # Ranks are compared by this wait, so it must hold neither other callbacks nor the wait for other ranks.
        self._session.begin_wait()
        self._is_fetching = True
        try:
            return original(*args, **kwargs)
        finally:
            self._is_fetching = False

    def _around_gathering(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._is_fetching and self._session is not None:  # the batches are here, and their tokens are counted
            self._session.end_wait()
        return original(*args, **kwargs)

    def _around_training_step(self, original: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
        if self._logs is not None:
            self._logs.per_step_names.add("loss")
        if self._has_trained_since_fetch and self._session is not None and self._trainer.args.world_size > 1:
            self._session.begin_wait()  # each micro-batch's forward pass is timed, though all were fetched at once
            self._session.end_wait()
        self._has_trained_since_fetch = True
        loss = original(model, *args, **kwargs)
        self._note_micro_batch(loss, *args, **kwargs)
        return loss

    @guarded
    def _note_micro_batch(self, loss: Any, inputs: Any = None, *_: Any, **__: Any) -> None:
        if self._session is not None and self._work is not None:
            # It is already scaled for accumulation, and so that the ranks' plain mean is that of all tokens.
            self._session.add({"loss": loss}, summed=True)
            self._session.count(**self._work.of(self._trainer, inputs), is_estimate=True)

    def _around_clipping(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        norm = original(*args, **kwargs)
        if norm is not None and not hasattr(norm, "placements"):  # a sharded norm is left to the trainer's log
            self._step["grad_norm"] = norm
        return norm

    def _around_evaluation_loop(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._open_calls:
            self._begin_loop(*args, **kwargs)
        return original(*args, **kwargs)

    @guarded
    def _begin_loop(
        self, dataloader: Any, description: str, *_: Any, metric_key_prefix: str = "eval", **__: Any
    ) -> None:
        task: PassTask = "predict" if description == "Prediction" else "evaluate"
        trainer = self._trainer
        self._begin_pass(task, metric_key_prefix, dataloader, trainer.args, trainer.state, trainer.model)

    def _tokenizer(self, processing_class: Any) -> Any:
        return processing_class if self._trainer is None else _tokenizer_of(self._trainer)

    def _checkpoint_folder(self, args: Any, state: Any) -> str:
        if self._trainer is not None and state.is_hyper_param_search:
            so = "the paths of a trial's checkpoints lack its folder"
            trial, folder_of = private(self._trainer, "_trial", so), private(self._trainer, "_get_output_dir", so)
            if trial is not None and folder_of is not None:
                return str(folder_of(trial))
        return str(args.output_dir)


class ReportTo(EventBusCallback):
    """What `report_to="eventbus"` makes. It attaches itself to the trainer that is being built."""

    def __init__(self) -> None:
        super().__init__(default_sinks())

    def on_init_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        so = 'report_to="eventbus" has a loss only when the trainer logs one'
        trainer: Any = (locals_of(Trainer, "__init__", "self", so=so) or {}).get("self")
        if not hasattr(trainer, "callback_handler"):
            tell_gone("Trainer.__init__ that calls on_init_end", so)
            return
        handler = trainer.callback_handler
        if any(isinstance(each, EventBusCallback) and each is not self for each in handler.callbacks):
            # The script has passed one of its own, with its settings.
            handler.callbacks = [each for each in handler.callbacks if each is not self]
        else:
            self._wrap(trainer)


@dataclass(frozen=True)
class _Call:
    """Binds a wrapper to one method of a trainer. Unlike a closure, this pickles and compares by value."""

    around: Callable[[Any, str, Callable[[], Any]], Any]
    trainer: Any
    method: str

    def __call__(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self.around(self.trainer, self.method, partial(original, *args, **kwargs))


def _tokenizer_of(trainer: Any) -> Any:
    given = trainer.processing_class
    return getattr(trainer.data_collator, "tokenizer", None) if given is None else given
