"""The metrics in event files, as a table with one row a step."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from eventbus import events as ev
from eventbus._record.finding import Finder
from eventbus._record.histories import Recording
from eventbus._state.attempts import RunRecord
from eventbus._view.series import series_of

Row = dict[str, Any]
_PLACE = ("run", "step", "epoch", "time")


def read_metrics(path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """One row a step, with `run`, `step`, `epoch`, `time` and the metrics logged at it.

        pandas.DataFrame(eventbus.read_metrics("run.jsonl"))

    Each path is an event file, or a folder of them.
    An evaluation's metrics are `split/name`. Steps that a resumed run repeated appear once, with the new values.
    """
    return list(MetricTable(Finder([path, *more])))


class MetricTable:
    def __init__(self, finder: Finder, on_progress: Callable[[int], object] = lambda count: None) -> None:
        self.columns: Row = dict.fromkeys(_PLACE)
        self._reached: dict[str, int] = {}
        self._added_later: dict[tuple[str, int], dict[str, float]] = {}
        """What `record` added to a step that the run had passed."""
        self.recording = Recording(finder.files(), on_progress, self._look_ahead, skip=finder.skip)

    def _look_ahead(self, event: ev.Event) -> None:
        self.columns.update(cells := _cells(event))
        if type(event) is ev.RunStart:
            self._reached[event.run] = event.step
        elif cells and type(event) is not ev.Step and event.step < self._reached.get(event.run, 0):
            self._added_later.setdefault((event.run, event.step), {}).update(cells)
        elif type(event) is ev.Step:
            self._reached[event.run] = event.step

    def __iter__(self) -> Iterator[Row]:
        labels = self.recording.runs.labels()
        unfinished: dict[RunRecord, Row] = {}
        told: set[tuple[str, int]] = set()
        for attempt, events in self.recording.kept_events():
            run, only_looked = attempt.run, attempt.only_looked
            for event in events:
                cells, row = _cells(event), unfinished.get(run)
                if not cells and type(event) is not ev.Step:
                    continue
                if (key := (event.run, event.step)) in self._added_later:
                    if key in told and (row is None or row["step"] != event.step):
                        continue
                    cells = {**cells, **self._added_later[key]}
                    told.add(key)
                    if row is not None and row["step"] > event.step and type(event) is not ev.Step:
                        yield {
                            **dict(zip(_PLACE, (labels[run], event.step, event.epoch, event.time), strict=True)),
                            **cells,
                        }
                        continue
                if row is None or row["step"] != event.step or _is_another_result(event, cells, row, only_looked):
                    yield from self._finished(unfinished, run)
                    place = (labels[run], event.step, event.epoch, event.time)
                    row = unfinished[run] = dict(zip(_PLACE, place, strict=True))
                row.update(cells)
        yield from unfinished.values()

    @staticmethod
    def _finished(unfinished: dict[RunRecord, Row], run: RunRecord) -> Iterator[Row]:
        """Its row, and those of runs that were over before it began, so that rows keep the file's order."""
        for other in [each for each in unfinished if each is run or _is_over(each, before=run)]:
            yield unfinished.pop(other)


def _is_another_result(event: ev.Event, cells: Row, row: Row, only_looked: bool) -> bool:
    """A second evaluation at one step may be of other weights, such as the best checkpoint's, and replaces nothing."""
    repeated = row.keys() & cells.keys()
    is_result = type(event) is ev.EvalEnd or type(event) is ev.PredictEnd
    return bool(repeated) and (only_looked or (is_result and any(row[name] != cells[name] for name in repeated)))


def _is_over(run: RunRecord, before: RunRecord) -> bool:
    last, first = run.attempts[-1], before.attempts[0]
    return last.spoke_at <= first.began_at if last.source == first.source else len(run.attempts) == 1


def _cells(event: ev.Event) -> dict[str, float]:
    if type(event) is ev.Step or type(event) is ev.Log:
        if event.metrics.keys().isdisjoint(_PLACE):
            return event.metrics
        return {f"train/{name}" if name in _PLACE else name: value for name, value in event.metrics.items()}
    if type(event) is ev.EvalEnd or type(event) is ev.PredictEnd:
        return {f"{series_of(event.split)}/{name}": value for name, value in event.metrics.items()}
    return {}
