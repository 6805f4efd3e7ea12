"""Follows one `fit`: its steps, epochs and totals."""

import traceback
from collections.abc import Mapping
from typing import Any

from eventbus import Session
from eventbus.adapters._framework import learning_rates
from eventbus.adapters._splits import without_prefixes
from eventbus.adapters.lightning._logged import Logged
from eventbus.adapters.lightning._trainer import PREFIXES, finite, steps_per_epoch, total_steps

_PREFIXES = PREFIXES["train"]


class Training:
    """Counts a step for each batch on which any optimizer stepped. `global_step` counts each optimizer separately."""

    def __init__(self, session: Session, trainer: Any) -> None:
        self._session = session
        self._logged = Logged(trainer)
        self._is_automatic = trainer.lightning_module.automatic_optimization
        self.global_step = trainer.global_step
        self._per_step = len(trainer.optimizers) or 1
        self._has_added = False
        self._rates: dict[str, Any] = {}
        self._epoch_weights: dict[str, Any] = {}
        self._per_step_names: set[str] = set()
        self._awaits_late_logs = self._stepped = False
        self._is_first_batch = True
        self._last_epoch_steps: int | None = None

    def start_epoch(self, trainer: Any, batches_done: int = 0) -> None:
        session = self._session
        self.end_epoch(trainer)
        if session.totals.steps_before_epoch is not None:
            self._last_epoch_steps = session.step - session.totals.steps_before_epoch
        before = max(0, session.step - batches_done // trainer.accumulate_grad_batches)
        session.revise_totals(epochs=finite(trainer.max_epochs), steps_before_epoch=before)
        self._revise_totals(trainer)
        session.start_epoch(trainer.current_epoch + 1)
        self._is_first_batch = True
        session.begin_wait()

    def end_epoch(self, trainer: Any) -> None:
        """End the epoch.

        Call this after all the epoch's hooks, since the module logs in a hook that runs after ours.
        """
        self._session.note_modes(self._logged.modes())
        values = without_prefixes(self._logged.of_training_epoch(trainer), *_PREFIXES)
        names = {name: f"{name}_epoch" if name in self._per_step_names else name for name in values}
        weights = {names[name]: weight for name, weight in self._epoch_weights.items() if name in names}
        self._session.log({names[name]: value for name, value in values.items()}, weights)
        # A checkpoint that follows a training metric judges its value at the epoch's end, so that is logged too.
        monitor = self._session.start.monitor or ""
        if monitor.startswith(_PREFIXES) and self._session.epoch is not None and monitor in trainer.callback_metrics:
            (short,) = without_prefixes({monitor: None}, *_PREFIXES)
            self._session.log(
                {monitor: trainer.callback_metrics[monitor]}, {monitor: self._epoch_weights.get(short, 1)}
            )
        self._session.end_epoch()

    def _revise_totals(self, trainer: Any) -> None:
        session, epoch_steps = self._session, steps_per_epoch(trainer)
        if epoch_steps is None or not self._is_automatic:  # only the previous epoch can tell the length
            epoch_steps = self._last_epoch_steps or epoch_steps
        before = session.totals.steps_before_epoch or 0
        steps = total_steps(
            trainer, step=session.step, before_epoch=before, epoch_steps=epoch_steps, per_step=self._per_step
        )
        session.revise_totals(steps=steps, epoch_steps=epoch_steps)

    def start_batch(self, trainer: Any, index: int) -> None:
        self._session.end_wait()
        self.take_late_logs()
        if self._is_first_batch:
            if self._session.epoch is None:  # a resume in mid-epoch has no hook for its start
                self.start_epoch(trainer, index)
            self._revise_totals(trainer)  # another callback may have changed the accumulation
            self._is_first_batch = False

    def note_optimizer(self, trainer: Any, optimizer: Any) -> None:
        optimizers = trainer.optimizers
        several = len(optimizers) > 1 and optimizer in optimizers
        name = f"learning_rate/{optimizers.index(optimizer)}" if several else "learning_rate"
        self._rates.update(learning_rates(optimizer, name))

    def end_batch(self, trainer: Any, outputs: Any) -> bool:
        """Returns whether the batch made a step."""
        session, values = self._session, without_prefixes(self._logged.per_batch(), *_PREFIXES)
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if loss is not None and "loss" not in values:
            factor = trainer.accumulate_grad_batches  # Lightning has divided by it, also in a short last group
            values = {"loss": loss if factor == 1 else loss * factor, **values}
        moved = trainer.global_step - self.global_step
        self.global_step += moved
        self._awaits_late_logs, self._stepped = True, moved > 0
        session.begin_wait()
        self._per_step_names.update(values, self._rates)
        if self._has_added or not moved:
            session.add(values)
        self._has_added, is_added = not moved, self._has_added
        if not moved:
            return False
        rates, self._rates = {name: rate for name, rate in self._rates.items() if name not in values}, {}
        session.advance(rates if is_added else {**values, **rates})
        if moved != self._per_step:
            self._per_step = moved
            self._revise_totals(trainer)
        return True

    def end_batch_after(self, error: BaseException, trainer: Any) -> None:
        """A callback ahead of ours may have raised once the step was made. Only the loop's frame has its outputs."""
        if trainer.global_step > self.global_step:
            found = (frame.f_locals.get("batch_output") for frame, _ in traceback.walk_tb(error.__traceback__))
            if (outputs := next((each for each in found if each is not None), None)) is not None:
                self.end_batch(trainer, outputs)

    def note_epoch_weights(self) -> None:
        if self._session.start.world_size > 1:
            self._epoch_weights = without_prefixes(self._logged.weights_of_training_epoch(), *_PREFIXES)

    def take_late_logs(self) -> None:
        """Report what the module logged in its `on_train_batch_end`, which runs after ours."""
        if self._awaits_late_logs:
            self._awaits_late_logs = False
            if late := self._logged.per_batch(hook="on_train_batch_end"):
                values = without_prefixes(late, *_PREFIXES)
                if self._stepped:
                    self._session.log(values)
                else:
                    self._session.add(values)
