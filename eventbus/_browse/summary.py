"""One run, with its attempts' figures put together."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from eventbus import events as ev
from eventbus._browse.figures import Extremes, Figures, Saved
from eventbus._record.liveness import CAUSE_OF_SILENCE, is_alive
from eventbus._record.timing import SILENCE_SECONDS
from eventbus._state.attempts import Attempt, RunRecord
from eventbus._state.criterion import Criterion
from eventbus._view import ranking
from eventbus._view.format import flatten
from eventbus._view.series import result_name, series_of

GOING = ("running", "stalled")
STATUSES = (*GOING, "dead", "finished", "stopped", "interrupted", "failed", "unknown")
_STALL_SECONDS, _STALL_STEPS = 900.0, 20


class Score(NamedTuple):
    """The value by which a run is judged."""

    metric: str
    value: float
    step: int
    sign: float
    """-1 when higher is better."""
    is_best: bool
    """Otherwise it is only the last value."""

    @property
    def criterion(self) -> tuple[str, float, bool]:
        """Two scores can be compared if this is the same."""
        return self.metric, self.sign, self.is_best


def status_of(attempt: Attempt, figures: Figures, now: float) -> str:
    if attempt.status is not None:
        return attempt.status
    if not is_alive(attempt, now):
        return "interrupted" if attempt.end_without_word("").status == "interrupted" else "dead"
    # The job's own alert knows best. The wider limit is for a job that has that rule turned off.
    is_idle = figures.rate and now - figures.progress_time > max(_STALL_SECONDS, _STALL_STEPS / figures.rate)
    return "stalled" if figures.is_stalled or is_idle or now - attempt.time > SILENCE_SECONDS else "running"


class Summary:
    def __init__(self, run: RunRecord, figures: Mapping[Attempt, Figures], now: float) -> None:
        self.run, self.main = run, run.main
        self.figures = {attempt: figures[attempt] for attempt in run.attempts}
        self.start, own = self.main.start, figures[self.main]
        self.status = status_of(self.main, own, now)
        self.step = self.main.step
        self.total_steps = None if own.total_steps is None else max(own.total_steps, self.step)
        self.seconds = run.seconds()
        self.eta = own.eta if self.status == "running" else None
        self.settings: dict[str, Any] = flatten(own.config)
        self._trainers = [each for each in run.attempts if not each.only_looked]

    def is_still_true_of(self, run: RunRecord, now: float) -> bool:
        """A file that has changed has new attempt objects, so the same ones mean the same figures."""
        return run.attempts == self.run.attempts and self.status == status_of(self.main, self.figures[self.main], now)

    @property
    def error(self) -> ev.ErrorInfo | None:
        end = self.figures[self.main].end
        if end is None and self.status not in GOING:
            end = self.main.end_without_word(CAUSE_OF_SILENCE)
        return None if end is None else end.error

    @cached_property
    def metrics(self) -> dict[str, Extremes]:
        """By the names that views use. A later evaluation may be of other weights, so it only adds new metrics."""
        trained = self._joined(self._trainers)
        looked = self._joined([each for each in self.run.attempts if each not in self._trainers])
        return trained | {name: each for name, each in looked.items() if name not in trained}

    def _joined(self, attempts: list[Attempt]) -> dict[str, Extremes]:
        found: dict[str, Extremes] = {}
        for figures in map(self.figures.__getitem__, attempts):
            series = [
                ("", figures.training),
                *((f"{series_of(split)}/", each) for split, each in figures.results.items()),
            ]
            for prefix, metrics in series:
                for name, each in metrics.items():
                    earlier = found.get(prefix + name)
                    found[prefix + name] = each if earlier is None else earlier.followed_by(each)
        return found

    @cached_property
    def _criterion(self) -> str | None:
        """As `RunState` names it."""
        criterion = Criterion(self.start.monitor)
        for figures in map(self.figures.__getitem__, self._trainers):
            criterion.meet_training(figures.training)
            for split, names in figures.results.items():
                if names:
                    criterion.meet_result(split, names)
        return criterion.name if criterion.is_found else None

    @cached_property
    def best(self) -> Score | None:
        if (name := self._criterion) is None:
            return None
        is_of_steps = any(name in self.figures[each].training for each in self._trainers)
        return self.best_of(name if is_of_steps else result_name(name), 1.0 if self.start.mode == "min" else -1.0)

    def best_of(self, metric: str, sign: float) -> Score | None:
        if (found := self.metrics.get(metric)) is None or found.low > found.high:
            return None
        return Score(metric, *((found.low, found.low_step) if sign > 0 else (found.high, found.high_step)), sign, True)

    @property
    def preference(self) -> ranking.Preference:
        return ranking.Preference(self.start.show, self.best.metric if self.best else self.start.monitor)

    @cached_property
    def ranked_metrics(self) -> list[str]:
        return list(ranking.ranks(self.metrics, self.preference))

    @cached_property
    def best_checkpoint(self) -> str | None:
        """The one with the best value at its own step. That is not the run's best if nothing was saved there."""
        saved: dict[str, Saved | None] = {}
        for figures in map(self.figures.__getitem__, self._trainers):
            saved |= {path: each if each.step <= figures.limit else None for path, each in figures.checkpoints.items()}
        if self.best is None or self._criterion is None:
            return None
        scores = {
            path: each.values.get(self._criterion, math.nan) * self.best.sign for path, each in saved.items() if each
        }
        return min((path for path in scores if math.isfinite(scores[path])), key=scores.__getitem__, default=None)

    @cached_property
    def row(self) -> dict[str, Any]:
        """As `read_runs` gives it."""
        best, error = self.best, self.error
        row = {
            "id": self.run.id,
            "name": self.run.name,
            "status": self.status,
            "step": self.step,
            "total_steps": self.total_steps,
            "seconds": self.seconds,
            "eta": self.eta,
            "best": best and best.value,
            "best_step": best and best.step,
            "best_metric": best and best.metric,
            "best_checkpoint": self.best_checkpoint,
            "group": self.start.group,
            "tags": ",".join(self.start.tags),
            "started": self.run.attempts[0].start.time,
            "attempts": len(self.run.attempts),
            "error": error and f"{error.type}: {error.message}",
            "file": self.main.source,
        }
        row |= {f"config/{name}": value for name, value in self.settings.items()}
        for name, each in self.metrics.items():
            low, high = (each.low, each.high) if each.low <= each.high else (None, None)
            row[f"last/{name}"], row[f"min/{name}"], row[f"max/{name}"] = each.last, low, high
        return row
