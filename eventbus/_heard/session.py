"""A session for values that were meant for another logger."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eventbus import events as ev
from eventbus._bus.results import result_part
from eventbus._run.options import RunOptions
from eventbus._run.session import Session

_SECONDS_TO_SAVE = 0.5


class HeardSession(Session):
    def __init__(
        self, options: RunOptions, start: Mapping[str, Any], origin: Mapping[str, Any], **arguments: Any
    ) -> None:
        """`start` and `origin` have the fields that differ from those of this process at this moment."""
        self._start_fields, self._origin_fields = start, origin
        self._has_new_result = False
        super().__init__(options, can_stop=False, **arguments)

    def _completed(self, start: ev.RunStart) -> ev.RunStart:
        origin = (start.origin or ev.Origin()).model_copy(update=self._origin_fields)
        return super()._completed(start.model_copy(update={**self._start_fields, "origin": origin}))

    def _keep_code(self, attempt_file: Path) -> None:
        if self.start.pid is not None:  # an imported run is not this process's work
            super()._keep_code(attempt_file)

    def _only_adds(self, step: int, training: Mapping[str, Any], results: Mapping[str, Mapping[str, Any]]) -> bool:
        return self.start.task != "train" or super()._only_adds(step, training, results)

    def _report_result(self, split: str, metrics: Mapping[str, Any], step: int) -> None:
        self._sender.emit(result_part, split=split, metrics=self._sender.read(metrics), step=step)
        self._has_new_result = True
        self._channel.wake()

    def save_results(self) -> None:
        """The program has flushed its own logger, as before a checkpoint. A kill must not cost us the best."""
        if self._has_new_result and self._is_shown:
            self._has_new_result = False
            self._channel.flush_files(_SECONDS_TO_SAVE)

    @property
    def earlier_steps(self) -> int:
        """How far the run had got, as long as it is not known whether this attempt goes on with it."""
        return max(0, self._opened.steps_made.steps.stop - 1)

    def go_on(self) -> None:
        """Continue from the run's last step. A logger that one process opens again has not lost any work."""
        settle, self._sender.before_first_step = self._sender.before_first_step, None
        if settle is not None:
            self._sender.step = self.earlier_steps
            settle(self.step + 1)

    def rest(self) -> None:
        """The program is busy with something else, so this run's silence is no stall."""
        self._channel.rest(self.start.run)
