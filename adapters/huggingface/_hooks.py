"""Turns `Trainer`'s callback hooks into events."""

import math
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from transformers import TrainerCallback, trainer_callback

from eventbus import Session
from eventbus.adapters._arguments import length_of
from eventbus.adapters._framework import FrameworkCallback, Lineage, PassTask, Task, guarded, learning_rates
from eventbus.adapters._private import locals_of, private
from eventbus.adapters.huggingface._checkpoints import keep_lineage, lineage_of_resume, origin_of_weights
from eventbus.adapters.huggingface._logs import Logs
from eventbus.adapters.huggingface._text import candidates_in, check_text_model, text_sample
from eventbus.adapters.huggingface._trainer import (
    config_of,
    criterion_of,
    defaults_of,
    evaluation_loop,
    is_in_training_loop,
    is_own_display,
    prefix_of,
    trial_name,
)
from eventbus.extending import Pass, script_name


class Hooks(FrameworkCallback, TrainerCallback):
    """The hooks that `Trainer` calls. None of them may return a value, because that would replace `control`."""

    def _reset(self) -> None:
        super()._reset()
        self._logs: Logs | None = None
        self._step: dict[str, Any] = {}
        """What is known so far about the step in progress."""
        self._early_logs: list[dict[str, Any]] = []
        self._displays: list[Any] = []
        self._trials = 0
        self._trained: tuple[Any, Lineage | None] = (None, None)
        """The state of the last training, and its attempt."""
        self._ends_in_hooks = True

    def _arrange_displays(self, handler: Any) -> None:
        callbacks = [*handler.callbacks, *self._displays]
        self._displays = list(filter(is_own_display, callbacks)) if self._options.replaces_progress_bar else []
        handler.callbacks = [each for each in callbacks if each not in self._displays]

    def _begin_for(self, task: Task, args: Any, state: Any, model: Any) -> tuple[Session, Logs]:
        name = self._options.name or args.run_name
        config = config_of(args, state if task == "train" else None, model)
        if state.trial_params is not None:
            if task == "train":
                self._trials += 1
            trial = trial_name(state, self._trials - 1)
            name = trial if state.trial_name and not name else f"{name or script_name()}-{trial}"
            config = {"trial": state.trial_params, **config}
        trained_by = self._trained_by(state)
        if task == "train":
            step, trained_by = state.global_step, lineage_of_resume() or trained_by
        else:
            step, trained_by = origin_of_weights(args, state, model, trained_by)
        session = self._begin(
            task,
            trained_by=trained_by,
            name=name,
            best=criterion_of(args),
            start_step=step,
            total_steps=state.max_steps if task == "train" and state.max_steps > 0 else None,
            model=model,
            gpus=args.n_gpu if args.n_gpu > 1 else None,  # Trainer wraps the model in DataParallel out of our sight
            config=config,
            defaults=defaults_of(args, config),
        )
        self._step, self._logs = {}, Logs(session)
        if task == "train":
            self._trained = state, session.lineage
        return session, self._logs

    def _trained_by(self, state: Any) -> Lineage | None:
        return self._trained[1] if self._trained[0] is state else None

    @guarded
    def _keep_lineage(self, args: Any, state: Any, *, is_checkpoint: bool) -> None:
        if args.should_save and (lineage := self._trained_by(state)) is not None:
            keep_lineage(self._checkpoint_path(args, state) if is_checkpoint else args.output_dir, lineage)

    def _current(self) -> tuple[Session, Logs] | None:
        return None if self._session is None or self._logs is None else (self._session, self._logs)

    @guarded
    def _end_any_pass(self) -> None:
        if self._session is not None and self._logs is not None:
            self._logs.end_pass()

    def _tokenizer(self, processing_class: Any) -> Any:
        return processing_class

    def on_init_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self._samples is True:
            check_text_model(given["model"], given["processing_class"])
        so = "the trainer's own bar stays"
        if (kind := private(trainer_callback, "CallbackHandler", so)) is not None:
            call = locals_of(kind, "call_event", "self", so=so)
            if call:
                self._arrange_displays(call["self"])

    @guarded
    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        session, logs = self._begin_for("train", args, state, given["model"])
        if (batches := length_of(given["train_dataloader"])) is not None:
            epoch_steps = math.ceil(batches / args.gradient_accumulation_steps)
            session.revise_totals(epochs=state.num_train_epochs, epoch_steps=epoch_steps)
        while self._early_logs:
            logs.take(self._early_logs.pop(0), is_in_loop=False)

    @guarded
    def on_epoch_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        # The previous epoch ends only now, because its evaluation comes after `on_epoch_end`.
        if (session := self._session) is None:
            return
        self._end_any_pass()
        done, before = session.epoch or 0, session.step
        if session.epoch is None and session.step:  # a resume, perhaps in mid-epoch
            if epoch_steps := session.totals.epoch_steps:
                done = session.step // epoch_steps
                before = done * epoch_steps
            else:
                done = int(state.epoch or 0)
        session.revise_totals(steps_before_epoch=before)
        session.start_epoch(done + 1)
        session.begin_wait()

    @guarded
    def on_step_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if current := self._current():
            current[0].end_wait()
            current[1].end_pass()
            current[1].is_in_step = True

    @guarded
    def on_optimizer_step(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        # By `on_step_end` the scheduler has set the next step's rate.
        self._step.update(learning_rates(given["optimizer"]))

    @guarded
    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if (session := self._session) is None:
            return
        self._catch_up(state)
        session.begin_wait()
        if session.should_stop:
            control.should_training_stop = True
            # The epoch strategy saves by itself when the epoch is cut short.
            control.should_save = control.should_save or args.save_strategy not in ("no", "epoch")

    def _catch_up(self, state: Any) -> None:
        """Report the step that has been made. A callback ahead of ours may evaluate or log before our hook comes."""
        if (current := self._current()) and current[0].start.task == "train" and state.global_step > current[0].step:
            metrics, self._step = self._step, {}
            current[1].per_step_names.update(metrics)
            current[1].is_in_step = False
            current[0].advance(metrics)

    @guarded
    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **given: Any) -> None:
        if self._session is None and is_in_training_loop():
            self._early_logs.append(dict(logs))
            return
        self._catch_up(state)
        loop, stands_alone = evaluation_loop(), self._session is None
        _, own = self._current() or self._begin_for("evaluate", args, state, given["model"])
        if loop and own.current_pass is None:
            self._begin_loop_pass(loop, args, state, given)
        own.take(logs, is_in_loop=bool(loop))
        self._wait_again()
        if stands_alone and not loop and self._ends_in_hooks:
            self._end()

    def _wait_again(self) -> None:
        """Logging, evaluating and saving each end the wait for a batch, which is then still to be fetched."""
        if (current := self._current()) and not current[1].is_in_step and current[1].current_pass is None:
            current[0].begin_wait()

    def _begin_pass(self, task: PassTask, split: str, loader: Any, args: Any, state: Any, model: Any) -> Pass:
        self._catch_up(state)
        session, logs = self._current() or self._begin_for(task, args, state, model)
        return logs.begin_pass(partial(session.begin_pass, task, split, length_of(loader)))

    def _begin_loop_pass(self, loop: Mapping[str, Any], args: Any, state: Any, given: Mapping[str, Any]) -> Pass:
        task: PassTask = "predict" if loop.get("description") == "Prediction" else "evaluate"
        return self._begin_pass(
            task, loop.get("metric_key_prefix", "eval"), given["eval_dataloader"], args, state, given["model"]
        )

    def _open_pass(self) -> Pass | None:
        return None if self._session is None or self._logs is None else self._logs.current_pass

    @guarded
    def on_prediction_step(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        # The hook is the same for evaluation and prediction, and has neither the set's name nor the batch.
        progress = self._open_pass()
        loop: dict[str, Any] = {}
        if progress is None or self._samples or self._ends_in_hooks:
            loop = evaluation_loop() or {}
        if progress is None or (loop.get("step") == 0 and progress.batches):
            progress = self._begin_loop_pass(loop, args, state, given)
        progress.advance()
        if progress.task == "evaluate" and self._samples:
            self._offer(
                candidates_in(loop.get("inputs"), loop.get("self")) if self._samples is True else loop.get("inputs")
            )

    @guarded
    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any = None, **given: Any) -> None:
        self._end_pass("evaluate", metrics, args, state, given)

    @guarded
    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any = None, **given: Any) -> None:
        self._end_pass("predict", metrics, args, state, given)

    def _end_pass(self, task: PassTask, metrics: dict[str, Any], args: Any, state: Any, given: dict[str, Any]) -> None:
        if self._open_pass() is None:
            self._begin_pass(task, prefix_of(metrics), (), args, state, given["model"])
        if (current := self._current()) is None:
            return
        current[1].end_pass(metrics)
        if self._samples:
            built_in = partial(text_sample, self._tokenizer(given["processing_class"]), self._warn)
            self._sample(built_in if self._samples is True else self._samples, given["model"])
        self._wait_again()
        if current[0].start.task != "train" and self._ends_in_hooks:
            self._end()

    def _checkpoint_folder(self, args: Any, state: Any) -> str:
        return str(args.output_dir)

    def _checkpoint_path(self, args: Any, state: Any) -> str:
        return os.path.join(self._checkpoint_folder(args, state), f"checkpoint-{state.global_step}")

    @guarded
    def on_save(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._end_any_pass()
        self._keep_lineage(args, state, is_checkpoint=True)
        if self._session is not None:
            self._session.checkpoint_saved(self._checkpoint_path(args, state))
        self._wait_again()

    @guarded
    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._end_any_pass()
        # `control.should_training_stop` is also set after a normal finish.
        if self._session is not None and state.global_step < state.max_steps:
            self._session.note_early_stop()
        if self._ends_in_hooks:
            self._end()
