"""A table that is printed a row at a time, as results come in."""

from collections.abc import Mapping

from rich.cells import cell_len
from rich.text import Text

from eventbus import RunState
from eventbus._view import format as fmt
from eventbus._view import ranking
from eventbus.events import EpochEnd, EvalEnd, PredictEnd

_ROWS_PER_HEADING = 30
_NUMBER_WIDTH = 9
_MOST_COLUMNS = 12
_BEST = "* best"


class ResultsTable:
    """The heading comes again when the columns change. Metrics with no room go below their row."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._split_width = len("split")
        self._heading = ""
        self._rows_under_heading = 0

    def result(self, event: EvalEnd | PredictEnd, state: RunState, width: int) -> list[Text]:
        metrics = dict(ranking.by_importance(event.metrics, state, event.split))
        best = state.best
        is_best = (
            isinstance(event, EvalEnd)
            and state.trains
            and best is not None
            and best.step == event.step
            and any(f"{event.split}/{name}" == best.name and value == best.value for name, value in metrics.items())
        )
        label = "train (eval)" if event.split == "train" else event.split
        rows = self._rows(event, label, metrics, state, width)
        if is_best:
            rows[-1].append(f"  {_BEST}").stylize("bold green")
        if not metrics:
            rows[-1].append(f"  {event.batches} batches", "dim")
        beyond = [f"{fmt.one_line(name)}={fmt.number(metrics[name])}" for name in metrics if name not in self._names]
        return [*rows, Text("    " + "  ".join(beyond))] if beyond else rows

    def epoch(self, event: EpochEnd, state: RunState, width: int) -> list[Text]:
        """The epoch's time and mean losses, and its means of whatever else has a column."""
        losses = [name for name in event.metrics if "loss" in name and not name.endswith("_epoch")]
        means = {name: mean for name, mean in event.metrics.items() if name in self._names or name in losses}
        rows = self._rows(event, "train", means, state, width)
        rows[-1].stylize("dim")
        return rows

    def interrupt(self) -> None:
        """Other lines have been printed, so the heading is further away."""
        self._rows_under_heading += 5

    def _rows(
        self,
        event: EvalEnd | PredictEnd | EpochEnd,
        label: str,
        metrics: Mapping[str, float],
        state: RunState,
        width: int,
    ) -> list[Text]:
        label = fmt.clip(fmt.one_line(label), 24)
        self._split_width = max(self._split_width, cell_len(label))
        step_width = max(6, len(str(state.total_steps or event.step)))
        epoch_width = max(5, len(fmt.out_of(state.total_epochs or event.epoch or 0, state.total_epochs)))

        def line(epoch: str, step: str, split: str, cells: list[str], time: str) -> str:
            split += " " * (self._split_width - cell_len(split))
            padded = [_right(cell, _column_width(name)) for name, cell in zip(self._names, cells, strict=True)]
            parts = [step.rjust(step_width), split, *padded, time.rjust(7)]
            return "  ".join(parts if state.epoch is None else [epoch.rjust(epoch_width), *parts])

        def heading() -> str:
            return line("epoch", "step", "split", [fmt.one_line(name) for name in self._names], "time")

        for name in metrics:
            fits = cell_len(heading()) + _column_width(name) + len(_BEST) + 4 < width
            if name not in self._names and fits and len(self._names) < _MOST_COLUMNS:
                self._names.append(name)
        rows = []
        if heading() != self._heading or self._rows_under_heading >= _ROWS_PER_HEADING:
            self._heading, self._rows_under_heading = heading(), 0
            rows.append(Text(self._heading, "bold"))
        self._rows_under_heading += 1
        epoch = "" if event.epoch is None else fmt.out_of(event.epoch, state.total_epochs)
        cells = [fmt.number(metrics[name]) if name in metrics else "-" for name in self._names]
        time = "-" if event.seconds is None else fmt.duration(event.seconds)
        return [*rows, Text(line(epoch, str(event.step), label, cells, time))]


def _column_width(name: str) -> int:
    return max(_NUMBER_WIDTH, cell_len(fmt.one_line(name)))


def _right(text: str, width: int) -> str:
    return " " * (width - cell_len(text)) + text
