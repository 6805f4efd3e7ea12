"""A file's metrics as a table with one row a step."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from eventbus import events as ev
from eventbus._recording.histories import Recording
from eventbus._state.runs import RunRecord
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
    def __init__(self, path: str | os.PathLike[str], on_progress: Callable[[int], object] = lambda count: None) -> None:
        self.columns: Row = dict.fromkeys(_PLACE)
        self.recording = Recording([path], on_progress, lambda event: self.columns.update(_cells(event)))

    def __iter__(self) -> Iterator[Row]:
        labels = self.recording.runs.labels()
        unfinished: dict[RunRecord, Row] = {}
        for attempt, events in self.recording.kept_events():
            run, only_looked = attempt.run, attempt.only_looked
            for event in events:
                cells, row = _cells(event), unfinished.get(run)
                if not cells and type(event) is not ev.Step:
                    continue
                # A later evaluation on its own may be of other weights, such as the best checkpoint's.
                if row is None or row["step"] != event.step or (only_looked and not row.keys().isdisjoint(cells)):
                    yield from self._finished(unfinished, run)
                    place = (labels[run], event.step, event.epoch, event.time)
                    row = unfinished[run] = dict(zip(_PLACE, place, strict=True))
                row.update(cells)
        yield from unfinished.values()

    @staticmethod
    def _finished(unfinished: dict[RunRecord, Row], run: RunRecord) -> Iterator[Row]:
        """Its row, and those of runs that were over before it began, so that rows keep the file's order."""
        began = run.attempts[0].began_at
        for other in [each for each in unfinished if each is run or each.attempts[-1].spoke_at <= began]:
            yield unfinished.pop(other)


def _cells(event: ev.Event) -> dict[str, float]:
    if type(event) is ev.Step or type(event) is ev.Log:
        if event.metrics.keys().isdisjoint(_PLACE):
            return event.metrics
        return {f"train/{name}" if name in _PLACE else name: value for name, value in event.metrics.items()}
    if type(event) is ev.EvalEnd or type(event) is ev.PredictEnd:
        return {f"{series_of(event.split)}/{name}": value for name, value in event.metrics.items()}
    return {}
