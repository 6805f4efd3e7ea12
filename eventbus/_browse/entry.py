"""One run as a listing has it."""

import math
from functools import cached_property
from typing import Any, NamedTuple

from eventbus import events as ev
from eventbus._record.catalog import file_of
from eventbus._record.folds import Folds
from eventbus._record.liveness import CAUSE_OF_SILENCE, is_alive
from eventbus._record.timing import SILENCE_SECONDS
from eventbus._state.account import Account
from eventbus._state.attempts import Attempt, RunRecord
from eventbus._state.figures import MOST_NAMES, Extremes, Figures, Share
from eventbus._state.fold import RunFold
from eventbus._state.names import is_reward
from eventbus._view import ranking
from eventbus._view.format import flatten
from eventbus._view.series import result_name, series_of

GOING = ("starting", "running", "stalled")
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
    share: Share | None = None

    @property
    def criterion(self) -> tuple[str, float, bool]:
        """Two scores can be compared if this is the same."""
        return self.metric, self.sign, self.is_best


def status_of(attempt: Attempt, fold: RunFold, now: float) -> str:
    if attempt.status is not None:
        return attempt.status
    if not is_alive(attempt, now):
        return "interrupted" if attempt.end_without_word("").status == "interrupted" else "dead"
    if attempt.start.is_starting:
        return "starting"
    # The job's own alert knows best. The wider limit is for a job that has that rule turned off.
    progress, silence = fold.progress, now - attempt.heard_at
    idle_seconds = attempt.time - progress.progress_time + silence
    is_idle = progress.pace.rate and idle_seconds > max(_STALL_SECONDS, _STALL_STEPS / progress.pace.rate)
    return "stalled" if progress.is_stalled or is_idle or silence > SILENCE_SECONDS else "running"


def version_of(run: RunRecord) -> object:
    """It changes when anything that the run's files say does."""
    return run.unique_id, *((each.lineage, *((part, part.end) for _, part in each.parts)) for each in run.attempts)


class Entry:
    def __init__(self, run: RunRecord, folds: Folds, now: float) -> None:
        self.run, self.main, self.version = run, run.main, version_of(run)
        self._account_of = folds.account_of
        # The last attempt on the curves has the figures of those before it. One with no steps has only its own.
        last = run.chain[-1] if run.chain else run.main
        self._folds = {
            each: folds.figures_of(each) for each in run.attempts if each in (last, run.main) or not each.has_steps
        }
        self._trained, own = self._folds[last], self._folds[run.main]
        self.start, self.step, self.seconds = run.main.start, run.step, run.seconds
        self.status = status_of(run.main, own, now)
        total = own.progress.totals.steps
        self.total_steps = None if total is None else max(total, self.step)
        self.eta = own.eta(own.progress.progress_time) if self.status == "running" else None
        # A requeue that died before it could say what its settings are has not changed them.
        self.settings: dict[str, Any] = flatten((self._trained if self.start.is_starting else own).config)

    def is_still_true(self, now: float) -> bool:
        return self.status == status_of(self.main, self._folds[self.main], now)

    @property
    def error(self) -> ev.ErrorInfo | None:
        end = self._folds[self.main].end
        if end is None and self.status not in GOING:
            end = self.main.end_without_word(CAUSE_OF_SILENCE)
        return None if end is None else end.error

    @property
    def account(self) -> Account:
        return self._account_of(self.main)

    @cached_property
    def metrics(self) -> dict[str, Extremes]:
        """By the names that views use. A later evaluation may be of other weights, so it only adds new metrics."""
        looked = Figures()
        for attempt, fold in self._folds.items():
            if fold is not self._trained and attempt.step <= attempt.limit:
                looked = looked.followed_by(fold.scores.figures)
        trained = _by_name(self._trained.scores.figures)
        return trained | {name: each for name, each in _by_name(looked).items() if name not in trained}

    @property
    def may_lack_metrics(self) -> bool:
        figures = self._trained.scores.figures
        groups = figures.training, *figures.results.values(), *figures.predictions.values()
        return max(map(len, groups)) >= MOST_NAMES

    @property
    def step_metrics(self) -> set[str]:
        return set(self._trained.scores.figures.training)

    @cached_property
    def best(self) -> Score | None:
        if (best := self._trained.scores.best) is None:
            return None
        name = best.name if best.name in self._trained.scores.figures.training else result_name(best.name)
        found = self._trained.scores.figures.of(best.name)
        return found and _best_score(name, found, 1.0 if self._trained.start.mode == "min" else -1.0)

    def best_of(self, metric: str, sign: float) -> Score | None:
        if (found := self.metrics.get(metric)) is None or not found.is_finite:
            return None
        return _best_score(metric, found, sign)

    @property
    def preference(self) -> ranking.Preference:
        wanted = self.best.metric if self.best else self.start.monitor
        return ranking.Preference(self.start.show, wanted or self._reward)

    @property
    def _reward(self) -> str | None:
        """An agent's loss says nothing about how good it is. An evaluation's reward comes before the training's."""
        rewards = list(filter(is_reward, self.metrics))
        return min(rewards, key=self.step_metrics.__contains__, default=None)

    @cached_property
    def ranked_metrics(self) -> list[str]:
        return list(ranking.ranks(self.metrics, self.preference))

    @cached_property
    def best_checkpoint(self) -> str | None:
        """The one with the best value at its own step. That is not the run's best if nothing was saved there."""
        if self.best is None:
            return None
        scores, monitor = self._trained.scores, self._trained.scores.monitor
        values = {
            path: each.value * self.best.sign
            for path, each in scores.figures.checkpoints.items()
            if each.metric == monitor and each.value is not None and math.isfinite(each.value)
        }
        return min(values, key=values.__getitem__, default=None)

    @property
    def file(self) -> str:
        return str(file_of(self.main))

    @cached_property
    def row(self) -> dict[str, Any]:
        """As `read_runs` gives it."""
        best, error = self.best, self.error
        parent = self.run.first_start.parent if self.run.parent is None else self.run.parent.run.unique_id
        row = {
            "id": self.run.unique_id,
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
            "file": self.file,
            "parent": parent,
            "parent_step": None if parent is None else self.run.parent_step,
        }
        row |= {f"config/{name}": value for name, value in self.settings.items()}
        for name, each in self.metrics.items():
            low, high = (each.low, each.high) if each.is_finite else (None, None)
            row[f"last/{name}"], row[f"min/{name}"], row[f"max/{name}"] = each.last, low, high
            if each.ranks.last is not None:
                row[f"ranks/{name}"] = each.ranks.last[0]
        if best is not None and best.share is not None:
            row["best_ranks"] = best.share[0]
        return row


def _best_score(metric: str, found: Extremes, sign: float) -> Score:
    if sign > 0:
        return Score(metric, found.low, found.low_step, sign, True, found.ranks.low)
    return Score(metric, found.high, found.high_step, sign, True, found.ranks.high)


def _by_name(figures: Figures) -> dict[str, Extremes]:
    found = dict(figures.training)
    for split, metrics in (*figures.results.items(), *figures.predictions.items()):
        for name, each in metrics.items():
            full_name = f"{series_of(split)}/{name}"
            found[full_name] = found[full_name].followed_by(each) if full_name in found else each
    return found
