"""One run as a listing has it."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from eventbus import events as ev
from eventbus._browse.checkpoints import GONE, BestCheckpoint, Fate, Save, fate_of, saves_of
from eventbus._browse.judging import Choice, Grade, Score, best_of, last_of, logged_as, stand_in
from eventbus._record.folds import Folds
from eventbus._record.liveness import CAUSE_OF_SILENCE, is_alive
from eventbus._record.timing import SILENCE_SECONDS
from eventbus._state.account import Account
from eventbus._state.attempts import Attempt, RunRecord
from eventbus._state.direction import Mode, is_reward, mode_of_metric
from eventbus._state.figures import MOST_NAMES, Extremes, Figures, SavedAt
from eventbus._state.fold import RunFold
from eventbus._state.names import bare_name
from eventbus._view import phrases, ranking
from eventbus._view.format import flatten
from eventbus._view.series import series_of

GOING = ("starting", "running", "stalled")
STATUSES = (*GOING, "dead", "finished", "stopped", "interrupted", "failed", "unknown")
_STALL_SECONDS, _STALL_STEPS = 900.0, 20


def status_of(attempt: Attempt, fold: RunFold, now: float) -> str:
    if attempt.status is not None:
        return attempt.status
    if not is_alive(attempt, now):
        return status_of_silent(attempt)
    if attempt.start.is_starting:
        return "starting"
    # The job's own alert knows best. The wider limit is for a job that has that rule turned off.
    progress, silence = fold.progress, now - attempt.heard_at
    idle_seconds = attempt.time - progress.progress_time + silence
    is_idle = progress.pace.rate and idle_seconds > max(_STALL_SECONDS, _STALL_STEPS / progress.pace.rate)
    return "stalled" if progress.is_stalled or is_idle or silence > SILENCE_SECONDS else "running"


def status_of_silent(attempt: Attempt) -> str:
    return "interrupted" if attempt.end_without_word(CAUSE_OF_SILENCE).status == "interrupted" else "dead"


def version_of(run: RunRecord) -> object:
    """It changes when anything that the run's files say does."""
    attempts = ((each.lineage, *((part, part.end) for _, part in each.parts)) for each in run.attempts)
    return run.unique_id, run.labels, *attempts


class Entry:
    def __init__(self, run: RunRecord, folds: Folds, now: float, choice: Choice | None = None) -> None:
        self.name, self._choice = run.shown_name, choice or Choice()
        self.saved_last: Mapping[str, float] = {}
        """When each checkpoint's place was last saved to, by any run of the listing."""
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

    def learn_of_saves(self, saved_last: Mapping[str, float]) -> None:
        self.saved_last = saved_last
        if self.saves:
            vars(self).pop("row", None)  # its best checkpoint may have gone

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
    def monitored(self) -> str | None:
        """The name of the metric that it is judged by, if that was logged."""
        wanted = self._choice.monitor or self._trained.start.monitor
        if self._choice.monitor in self.metrics:  # which may be a prediction's, or a later evaluation's
            return self._choice.monitor
        return logged_as(wanted, self._trained.scores.figures)

    @property
    def _monitors_its_own(self) -> bool:
        return self.monitored == logged_as(self._trained.start.monitor, self._trained.scores.figures)

    @cached_property
    def mode(self) -> Mode | None:
        if self._choice.mode is not None or self.monitored is None:
            return self._choice.mode
        if self._choice.monitor is None or self._monitors_its_own:
            return self._trained.scores.mode
        return self._unchosen_mode_of(self.monitored)

    def mode_of(self, metric: str) -> Mode | None:
        return self.mode if metric == self.monitored else self._unchosen_mode_of(metric)

    def _unchosen_mode_of(self, metric: str) -> Mode | None:
        return mode_of_metric(metric, self._trained.scores.figures.modes)

    @cached_property
    def best(self) -> Score | None:
        if self.monitored is None or self.mode is None:
            return None
        return best_of(self.monitored, self.metrics[self.monitored], self.mode)

    @cached_property
    def score(self) -> Score | None:
        """Its best, or else the last value that says most."""
        if self.monitored is not None:
            return self.best or last_of(self.monitored, self.metrics[self.monitored], self.mode, Grade.LAST_RESULT)
        if self._choice.monitor is not None:
            return None
        if (found := stand_in(self.ranked_metrics, self._trained.scores.figures.training, self.mode_of)) is None:
            return None
        name, grade = found
        return last_of(name, self.metrics[name], self._choice.mode or self.mode_of(name), grade)

    @property
    def is_cut_short(self) -> bool:
        """A best stays a best if the run then dies, but the last value of such a run is no result."""
        return self.score is not None and self.best is None and self.status not in (*ev.WENT_WELL, *GOING)

    @property
    def has_diverged(self) -> bool:
        """Whether its loss ended as NaN or infinity. An accuracy stays finite through that."""
        odd = (name for name, each in self.metrics.items() if not math.isfinite(each.last))
        return any(bare_name(name).lower() == "loss" for name in odd)

    @property
    def preference(self) -> ranking.Preference:
        return ranking.Preference(self.start.show, self.monitored or self.start.monitor or self._reward)

    @property
    def _reward(self) -> str | None:
        """An evaluation's reward comes before the training's."""
        rewards = [name for name in self.metrics if is_reward(name)]
        return min(rewards, key=self.step_metrics.__contains__, default=None)

    @cached_property
    def ranked_metrics(self) -> list[str]:
        return list(ranking.ranks(self.metrics, self.preference))

    @cached_property
    def saves(self) -> list[Save]:
        return saves_of(self.run, self._trained.scores.figures.checkpoints)

    @property
    def best_checkpoint(self) -> BestCheckpoint:
        """Of all that it saved, the one with the best value at its own step. A worse one never stands in for it."""
        if self.best is None or self._best_saves is None:
            return BestCheckpoint()
        fate: Fate | None = "overwritten"
        for save in self._best_saves:
            if (fate := fate_of(save, self.run, self.saved_last)) not in GONE:
                is_worse = self._badness_at(save.at, self.best) > self.best.badness
                return BestCheckpoint(save.path, fate, save.at.value if is_worse else None)
        return BestCheckpoint(fate=fate)

    @cached_property
    def _best_saves(self) -> list[Save] | None:
        """None if no save has a value, and empty if the run has itself saved over the best."""
        if self.best is None:
            return None
        badness = [self._badness_at(each.at, self.best) for each in self.saves]
        replaced = [self._badness_at(each, self.best) for each in self._trained.scores.figures.overwritten]
        if (least := min([*badness, *replaced], default=math.inf)) == math.inf:
            return None
        return [each for each, own in zip(self.saves, badness, strict=True) if own == least]

    def _badness_at(self, saved: SavedAt, best: Score) -> float:
        """A save has the value of the run's own metric. Of another, only the best step's is known."""
        if self._choice.monitor is not None and not self._monitors_its_own:
            return best.badness if saved.step == best.step else math.inf
        if saved.value is None or saved.metric != self._trained.scores.monitor:
            return math.inf
        return best.criterion.badness_of(saved.value)

    @property
    def file(self) -> str:
        return str(self.main.source.path)

    @cached_property
    def row(self) -> dict[str, Any]:
        """As `read_runs` gives it."""
        best, error, parent = self.best, self.error, self.run.parent_id
        row = {
            "id": self.run.unique_id,
            "name": self.name,
            "status": self.status,
            "step": self.step,
            "total_steps": self.total_steps,
            "seconds": self.seconds,
            "eta": self.eta,
            "best": best and best.value,
            "best_step": best and best.step,
            "best_metric": best and best.criterion.metric,
            "best_checkpoint": self.best_checkpoint.path,
            "group": self.start.group,
            "tags": ",".join(self.run.tags),
            "note": self.run.labels.note,
            "started": self.run.attempts[0].start.time,
            "attempts": len(self.run.attempts),
            "error": error and phrases.error_line(error),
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


def _by_name(figures: Figures) -> dict[str, Extremes]:
    found = dict(figures.training)
    for split, metrics in (*figures.results.items(), *figures.predictions.items()):
        for name, each in metrics.items():
            full_name = f"{series_of(split)}/{name}"
            found[full_name] = found[full_name].followed_by(each) if full_name in found else each
    return found
