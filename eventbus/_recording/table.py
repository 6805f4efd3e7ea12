"""A file's metrics as a table with one row a step."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from eventbus import events as ev
from eventbus._recording.histories import History, Recording
from eventbus._view.phrases import series_of

Row = dict[str, Any]
_PLACE = ("run", "step", "epoch", "time")


def read_metrics(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """One row a step, with `run`, `step`, `epoch`, `time` and the metrics logged at it.

        pandas.DataFrame(eventbus.read_metrics("run.jsonl"))

    An evaluation's metrics are `split/name`. Steps that a resumed run repeated appear once, with the new values.
    """
    return list(Table(path))


class Table:
    def __init__(self, path: str | os.PathLike[str], on_progress: Callable[[int], object] | None = None) -> None:
        self.columns: Row = dict.fromkeys(_PLACE)
        self.recording = Recording(path, on_progress, lambda event: self.columns.update(_cells(event)))

    def __iter__(self) -> Iterator[Row]:
        unfinished: dict[History, Row] = {}
        for attempt, event in self.recording:
            history, cells = attempt.history, _cells(event)
            row = unfinished.get(history)
            if not cells and type(event) is not ev.Step:
                continue
            # A later evaluation on its own may be of other weights, such as the best checkpoint's.
            if row is None or row["step"] != event.step or not (attempt.trains or row.keys().isdisjoint(cells)):
                yield from self._finished(unfinished, history)
                row = unfinished[history] = dict(
                    zip(_PLACE, (history.label, event.step, event.epoch, event.time), strict=True)
                )
            row.update(cells)
        yield from unfinished.values()

    @staticmethod
    def _finished(unfinished: dict[History, Row], history: History) -> Iterator[Row]:
        """Its row, and those of runs that were over before it began, so that rows keep the file's order."""
        began = history.attempts[0].first.time
        for other in [each for each in unfinished if each is history or each.attempts[-1].last.time <= began]:
            yield unfinished.pop(other)


def _cells(event: ev.Event) -> dict[str, float]:
    if type(event) is ev.Step or type(event) is ev.Log:
        if event.metrics.keys().isdisjoint(_PLACE):
            return event.metrics
        return {f"train/{name}" if name in _PLACE else name: value for name, value in event.metrics.items()}
    if type(event) is ev.EvalEnd or type(event) is ev.PredictEnd:
        return {f"{series_of(event.split)}/{name}": value for name, value in event.metrics.items()}
    return {}
