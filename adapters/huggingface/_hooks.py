"""Turns `Trainer`'s callback hooks into events."""

import math
import os
from functools import partial
from typing import Any

from transformers import TrainerCallback

from eventbus import Session
from eventbus.adapters._arguments import length_of
from eventbus.adapters._framework import FrameworkCallback, PassTask, Task, guarded, lineage_in, without_prefixes
from eventbus.adapters.huggingface._text import check_text_model, text_sample
from eventbus.adapters.huggingface._trainer import config_of, criterion_of, is_own_display, locals_of, prefix_of
from eventbus.extending import Pass, script_name

# Trainer saves `state.stateful_callbacks` with each checkpoint, and ignores a key that names no callback.
_STATE_KEY = "eventbus"


class Hooks(FrameworkCallback, TrainerCallback):
    """No hook returns anything: a returned value would replace `control`."""

    def _reset(self) -> None:
        super()._reset()
        self._pass: Pass | None = None
        self._step: dict[str, Any] = {}
        """What is known so far about the step in progress."""
        self._per_step_names: set[str] = set()
        self._logged_in_pass: dict[str, Any] = {}
        self._displays: list[Any] = []
        self._trials = 0
        self._ends_in_hooks = True

    def _arrange_displays(self, handler: Any) -> None:
        callbacks = [*handler.callbacks, *self._displays]
        self._displays = list(filter(is_own_display, callbacks)) if self._options.replaces_progress_bar else []
        handler.callbacks = [each for each in callbacks if each not in self._displays]

    def _begin_for(self, task: Task, args: Any, state: Any, model: Any) -> Session:
        name = self._options.name or args.run_name
        config = config_of(args, model)
        if state.trial_params is not None:
            self._trials += task == "train"
            trial = state.trial_name or f"trial-{self._trials - 1}"
            name = trial if state.trial_name and not name else f"{name or script_name()}-{trial}"
            config = {"trial": state.trial_params, **config}
        total = state.max_steps if task == "train" and state.max_steps > 0 else None
        self._step, self._per_step_names, self._pass = {}, set(), None
        session = self._begin(
            task,
            trained_by=lineage_in(state.stateful_callbacks.get(_STATE_KEY)),
            name=name,
            best=criterion_of(args),
            start_step=state.global_step,
            total_steps=total,
            model=model,
            config=config,
        )
        if task == "train":
            state.stateful_callbacks[_STATE_KEY] = session.lineage
        return session

    def _tokenizer(self, processing_class: Any) -> Any:
        return processing_class

    def on_init_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self._samples is True:
            check_text_model(given["model"], given["processing_class"])
        if (handler := locals_of("call_event").get("self")) is not None:
            self._arrange_displays(handler)

    @guarded
    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        session = self._begin_for("train", args, state, given["model"])
        if (batches := length_of(given["train_dataloader"])) is not None:
            epoch_steps = math.ceil(batches / args.gradient_accumulation_steps)
            session.revise_totals(epochs=state.num_train_epochs, epoch_steps=epoch_steps)

    @guarded
    def on_epoch_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        # The last epoch ends only now, because its evaluation comes after `on_epoch_end`.
        if (session := self._session) is None:
            return
        done, before = session.epoch or 0, session.step
        if session.epoch is None and session.step:  # a resume, perhaps in mid-epoch
            epoch_steps = session.totals.epoch_steps
            done = session.step // epoch_steps if epoch_steps else int(state.epoch or 0)
            before = done * epoch_steps if epoch_steps else before
        session.revise_totals(steps_before_epoch=before)
        session.start_epoch(done + 1)
        session.begin_wait()

    @guarded
    def on_step_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self._session is not None:
            self._session.end_wait()

    @guarded
    def on_optimizer_step(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        # By `on_step_end` the scheduler has set the next step's rate.
        self._step["learning_rate"] = given["optimizer"].param_groups[0]["lr"]

    @guarded
    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        metrics, self._step = self._step, {}
        if (session := self._session) is None:
            return
        self._per_step_names.update(metrics)
        session.advance(metrics)
        session.begin_wait()
        if session.should_stop:
            control.should_training_stop = True
            # The epoch strategy saves by itself when the epoch is cut short.
            control.should_save = control.should_save or args.save_strategy not in ("no", "epoch")

    @guarded
    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **given: Any) -> None:
        if self._pass is not None:  # some trainers add to an evaluation's metrics only here
            self._logged_in_pass.update(logs)
        elif (session := self._session) is not None:
            session.end_wait(counts=False)
            left_out = {"epoch", *self._per_step_names}
            if "train_runtime" in logs and "train_loss" in logs:
                # The summary. Its mean loss hides NaN, and is wrong after a resume on 4.57.
                session.end_epoch()
                left_out.add("train_loss")
            values = {name: value for name, value in logs.items() if name not in left_out}
            session.log(without_prefixes(values, "train"))

    def _begin_pass(self, task: PassTask, split: str, loader: Any, args: Any, state: Any, model: Any) -> Pass:
        session = self._session or self._begin_for(task, args, state, model)
        self._logged_in_pass = {}
        self._pass = session.begin_pass(task, split, length_of(loader))
        return self._pass

    @guarded
    def on_prediction_step(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        # The hook is the same for evaluation and prediction, and has neither the set's name nor the batch.
        loop = locals_of("evaluation_loop") if self._pass is None or self._samples else {}
        progress = self._pass
        if progress is None:
            task: PassTask = "predict" if loop.get("description") == "Prediction" else "evaluate"
            split = loop.get("metric_key_prefix", "eval")
            progress = self._begin_pass(task, split, given["eval_dataloader"], args, state, given["model"])
        progress.advance()
        if progress.task == "evaluate":
            self._offer(loop.get("inputs"))

    @guarded
    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any = None, **given: Any) -> None:
        self._end_pass("evaluate", metrics, args, state, given)

    @guarded
    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any = None, **given: Any) -> None:
        self._end_pass("predict", metrics, args, state, given)

    def _end_pass(self, task: PassTask, metrics: dict[str, Any], args: Any, state: Any, given: dict[str, Any]) -> None:
        model = given["model"]
        progress = self._pass or self._begin_pass(task, prefix_of(metrics, "eval"), (), args, state, model)
        self._pass, logged = None, {**self._logged_in_pass, **metrics}
        values = {name: value for name, value in logged.items() if name not in ("epoch", "num_input_tokens_seen")}
        progress.set(without_prefixes(values, progress.split))
        progress.end()
        if self._samples:
            built_in = partial(text_sample, self._tokenizer(given["processing_class"]))
            self._sample(built_in if self._samples is True else self._samples, model)
        if self._session is not None and self._session.start.task != "train" and self._ends_in_hooks:
            self._end()

    def _checkpoint_folder(self, args: Any) -> str:
        return str(args.output_dir)

    @guarded
    def on_save(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self._session is not None:
            path = os.path.join(self._checkpoint_folder(args), f"checkpoint-{state.global_step}")
            self._session.checkpoint_saved(path)

    @guarded
    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        # `control.should_training_stop` is also set after a normal finish.
        if self._session is not None and state.global_step < state.max_steps:
            self._session.note_early_stop()
        if self._ends_in_hooks:
            self._end()
