"""A table that is printed a row at a time, as results come in."""

from collections.abc import Mapping
from itertools import islice

from eventbus import RunState
from eventbus._view import format as fmt
from eventbus._view import phrases, ranking
from eventbus._view.ansi import cell_len, painted
from eventbus._view.series import without_train
from eventbus.events import EpochEnd, EvalEnd, PredictEnd

_ROWS_PER_HEADING = 30
_NUMBER_WIDTH = 9
_FEW_COLUMNS, _MOST_COLUMNS = 4, 12
_BEST, _MEANS = "* best", "train mean"


class ResultsTable:
    """The heading comes again when the columns change. Metrics with no room go below their row."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._ranks: dict[str, ranking.Rank] = {}
        """Of the metrics that have a column, or could have had one."""
        self._split_width = len("split")
        self._heading = ""
        self._rows_under_heading = 0

    def result(self, event: EvalEnd | PredictEnd, state: RunState, width: int) -> list[str]:
        ranks = ranking.ranks(event.metrics, ranking.preference_of(state), event.split)
        metrics = {name: event.metrics[name] for name in ranks}
        best = state.best
        is_best = (
            isinstance(event, EvalEnd)
            and state.trains
            and best is not None
            and best.step == event.step
            and any(f"{event.split}/{name}" == best.name and value == best.value for name, value in metrics.items())
        )
        label = "train (eval)" if event.split == "train" else event.split
        rows = self._rows(event, label, metrics, ranks, state, width)
        if is_best:
            rows[-1] = painted(f"{rows[-1]}  {_BEST}", "bold green")
        if not metrics:
            rows[-1] += painted(f"  {event.batches} batches", "dim")
        for each in phrases.partial(event.ranks, state.start.world_size):
            rows[-1] += painted(f"  {each}", "yellow")
        beyond = [f"{fmt.one_line(name)}={fmt.number(metrics[name])}" for name in metrics if name not in self._names]
        if beyond:
            rows.append("    " + "  ".join(beyond))
        return rows

    def epoch(self, event: EpochEnd, state: RunState, width: int) -> list[str]:
        """The epoch's time, and its means of the featured metrics and of whatever else has a column."""
        names = [name for name in event.metrics if not name.endswith("_epoch")]
        ranks = ranking.ranks(names, ranking.preference_of(state))
        columns = {name: name if without_train(name) in ranks else without_train(name) for name in ranks}
        chosen = [name for name, rank in ranks.items() if rank.is_featured or columns[name] in self._names]
        chosen = chosen or list(ranks)[:_FEW_COLUMNS]
        means = {columns[name]: event.metrics[name] for name in chosen}
        rows = self._rows(event, _MEANS, means, {columns[name]: ranks[name] for name in chosen}, state, width)
        rows[-1] = painted(rows[-1], "dim")
        return rows

    def interrupt(self) -> None:
        """Other lines have been printed, so the heading is further away."""
        self._rows_under_heading += 5

    def _rows(
        self,
        event: EvalEnd | PredictEnd | EpochEnd,
        label: str,
        metrics: Mapping[str, float],
        ranks: Mapping[str, ranking.Rank],
        state: RunState,
        width: int,
    ) -> list[str]:
        label = fmt.short(label, 24)
        self._split_width = max(self._split_width, cell_len(label))
        if state.epoch is not None:
            self._split_width = max(self._split_width, len(_MEANS))
        step_width = max(6, len(str(state.total_steps or event.step)))
        epoch_width = max(5, len(fmt.out_of(state.total_epochs or event.epoch or 0, state.total_epochs)))

        def line(epoch: str, step: str, split: str, cells: list[str], time: str) -> str:
            split += " " * (self._split_width - cell_len(split))
            padded = [_right(cell, _column_width(name)) for name, cell in zip(self._names, cells, strict=True)]
            parts = [step.rjust(step_width), split, *padded, time.rjust(7)]
            if state.epoch is not None:
                parts.insert(0, epoch.rjust(epoch_width))
            return "  ".join(parts)

        def heading() -> str:
            return line("epoch", "step", "split", [fmt.one_line(name) for name in self._names], "time")

        for name, rank in islice(ranks.items(), _MOST_COLUMNS):
            self._ranks[name] = min(rank, self._ranks.get(name, rank))
        # A metric that comes late, such as the monitored one, takes the column of a lesser one.
        self._ranks = dict(sorted(self._ranks.items(), key=lambda each: each[1])[:_MOST_COLUMNS])
        self._names = []
        for name in self._ranks:
            if not self._names or cell_len(heading()) + _column_width(name) + len(_BEST) + 4 < width:
                self._names.append(name)
        rows = []
        if heading() != self._heading or self._rows_under_heading >= _ROWS_PER_HEADING:
            self._heading, self._rows_under_heading = heading(), 0
            rows.append(painted(self._heading, "bold"))
        self._rows_under_heading += 1
        epoch = "" if event.epoch is None else fmt.out_of(event.epoch, state.total_epochs)
        cells = [fmt.number(metrics[name]) if name in metrics else "-" for name in self._names]
        time = "-" if event.seconds is None else fmt.duration(event.seconds)
        return [*rows, line(epoch, str(event.step), label, cells, time)]


def _column_width(name: str) -> int:
    return max(_NUMBER_WIDTH, cell_len(fmt.one_line(name)))


def _right(text: str, width: int) -> str:
    return " " * (width - cell_len(text)) + text
