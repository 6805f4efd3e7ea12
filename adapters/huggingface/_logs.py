"""Puts whatever a trainer logs on its right step and split. A subclass may log from anywhere."""

from collections.abc import Callable, Mapping
from typing import Any

from eventbus import Session
from eventbus import events as ev
from eventbus.adapters._splits import without_prefixes
from eventbus.extending import Pass

_BOOKKEEPING = ("epoch", "num_input_tokens_seen")


class Logs:
    """Sorts the trainer's logs for one session."""

    def __init__(self, session: Session) -> None:
        self.current_pass: Pass | None = None
        self.is_in_step = False
        self.per_step_names: set[str] = set()
        """The metrics that we report at each step ourselves. The trainer's own log of these adds nothing."""
        self._session = session
        self._splits = {"eval", "test"}
        self._of_pass: dict[str, Any] = {}

    def begin_pass(self, begun: Callable[[], Pass]) -> Pass:
        self.end_pass()
        self.current_pass = begun()
        self._splits.add(self.current_pass.split)
        return self.current_pass

    def end_pass(self, metrics: Mapping[str, Any] | None = None) -> None:
        """End the current pass, if any.

        A user's own `evaluate` may never call `on_evaluate`, so whatever happens next calls this too.
        """
        progress, self.current_pass = self.current_pass, None
        logged, self._of_pass = {**self._of_pass, **(metrics or {})}, {}
        if progress is not None:
            progress.set(without_prefixes(_without(logged, _BOOKKEEPING), progress.split))
            progress.end()

    def take(self, logs: Mapping[str, Any], *, is_in_loop: bool) -> None:
        """Take one of the trainer's logs. `is_in_loop` says that the log comes from one batch of an evaluation."""
        if self.current_pass is not None and is_in_loop:
            self.current_pass.add(without_prefixes(_without(logs, _BOOKKEEPING), self.current_pass.split))
        elif self.current_pass is not None and not _is_of_training(logs, self.current_pass.split):
            self._of_pass.update(logs)
        else:
            self.end_pass()
            self._take_outside_pass(logs)

    def _take_outside_pass(self, logs: Mapping[str, Any]) -> None:
        session, training = self._session, _without(logs, ("epoch",))
        if "train_runtime" in logs and "train_loss" in logs:
            # This is the summary at the end of training. Its mean loss hides NaN, and is wrong after a resume on
            # transformers 4.57.
            session.end_epoch()
            del training["train_loss"]
        for split in sorted(self._splits - {"train"}, key=len, reverse=True):
            if results := {
                name: value for name, value in training.items() if name.startswith((f"{split}_", f"{split}/"))
            }:
                training = _without(training, (*results, *_BOOKKEEPING))
                session.emit(ev.EvalEnd, split=split, metrics=without_prefixes(results, split))
        if self.is_in_step:  # as from `compute_loss`, once for each micro-batch
            session.add(self._named(_without(training, _BOOKKEEPING)))
            return
        session.end_wait(counts=False)
        session.log(self._named(_without(training, self.per_step_names)))

    def _named(self, training: Mapping[str, Any]) -> dict[str, Any]:
        """Drop the prefix `train`, and keep a logged value off the curve of one that we report ourselves."""
        values = without_prefixes(training, "train")
        return {f"logged_{name}" if name in self.per_step_names else name: value for name, value in values.items()}


def _is_of_training(logs: Mapping[str, Any], open_split: str) -> bool:
    """An evaluation on the split `train` has a `train_runtime` too, so there it does not mark the end of training."""
    return "loss" in logs or ("train_runtime" in logs and open_split != "train")


def _without(logs: Mapping[str, Any], names: Any) -> dict[str, Any]:
    return {name: value for name, value in logs.items() if name not in names}
