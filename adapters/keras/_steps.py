"""Reports the steps of one epoch of a Keras fit."""

from typing import Any

from eventbus import Session
from eventbus.adapters.keras._means import StepValues
from eventbus.adapters.keras._variables import learning_rate, optimizer_count, reader_for


class Steps:
    """A step is reported when the next begins. With a hook for a batch's end, Keras would wait for the device."""

    def __init__(self, session: Session, model: Any, most: int | None) -> None:
        self.names: set[str] = set()
        """The metrics that steps have."""
        self.lost: set[str] = set()
        """Those that some step lacks because of rounding."""
        self._session, self._model, self._most = session, model, most
        self._first_step, self._first_count = session.step, optimizer_count(model)
        self._values: StepValues | None = None
        self._begun: int | None = None
        """The index of the batch that has begun, and is not yet reported."""

    def begin_batch(self, index: int) -> None:
        begun, self._begun = self._begun, index
        if begun is not None and index - begun > 1 and not self._most:
            # A generator may end among the steps of one execution, and only the optimizer knows where.
            self._report(self._batches_done(begun, is_failing=False))
        elif begun is not None:
            self._report(index)
        if self._values is None and (read := reader_for(self._model)) is not None:
            self._values = StepValues(self._model, read)

    def settle(self, *, is_failing: bool = False) -> None:
        """Report the batch that has begun, if it was made. This waits for the device.

        Call it before anything but a step changes the means, as an evaluation does.
        """
        if self._begun is not None and (done := self._batches_done(self._begun, is_failing)) > self._begun:
            self._begun = None
            self._report(done)
        values, self._values = self._values, None
        if values is not None:
            self.lost.update(values.lost())

    def _batches_done(self, begun: int, is_failing: bool) -> int:
        """A batch that has begun may have been interrupted, or have found its generator empty."""
        most: int = begun + self._model.steps_per_execution
        if self._most:
            most = min(most, self._most)
        counted = optimizer_count(self._model) - self._first_count
        if begun < counted <= most:
            return counted
        if is_failing:
            return begun
        # The optimizer is no witness if the model steps others of its own, or skips a step that overflows.
        read = reader_for(self._model)
        if self._values is None or read is None:
            return most if self._most else begun
        return begun if self._values.has_news(read) is False else most

    def _report(self, batches_done: int) -> None:
        read, rate = reader_for(self._model), {}
        if read is not None:
            rate = learning_rate(self._model, read)
        if read is not None and self._values is not None:
            for name, value, is_known in self._values.take(read):
                self.names.add(name)
                self._session.add({name: value}, is_known)  # a weight of 0 leaves it out, with no wait
        self._session.record(rate, self._first_step + batches_done)
