"""Puts runs side by side: which is best, and how they differ."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from eventbus._browse.entry import GOING, Entry, Score
from eventbus._record.naming import short_id
from eventbus._state.names import is_loss, is_reward
from eventbus._state.settings import is_bookkeeping
from eventbus.events import WENT_WELL

ABSENT: Any = type("Absent", (), {"__repr__": lambda self: "-"})()


class Comparison:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self.scores = _scores(entries)
        criteria = Counter(score.criterion for score in self.scores.values() if score)
        # Bests come before last values, and the criterion that most runs share comes first.
        order = sorted(criteria, key=lambda each: (not each[2], -criteria[each]))
        self.criterion = order[0] if order else None
        self._places = {criterion: place for place, criterion in enumerate(order)}
        self.runs = sorted(entries, key=self._rank_of_run)

    def _rank_of_run(self, entry: Entry) -> tuple[float, bool, float]:
        place, value = self.rank_of(self.scores[entry])
        return place, self._is_cut_short(entry), value

    def _is_cut_short(self, entry: Entry) -> bool:
        """A best stays a best if the run then dies, but the last value of such a run is no result."""
        score = self.scores[entry]
        return score is not None and not score.is_best and entry.status not in (*WENT_WELL, *GOING)

    def rank_of(self, score: Score | None) -> tuple[float, float]:
        if score is None:
            return math.inf, 0.0
        return self._places[score.criterion], score.value * score.sign if math.isfinite(score.value) else math.inf

    @cached_property
    def winner(self) -> Entry | None:
        """The best run. None if no other run is comparable, or if the metric's direction is unknown."""
        first, second = [*(self.scores[each] for each in self.runs[:2]), None, None][:2]
        is_contest = first is not None and second is not None and first.criterion == second.criterion
        is_contest = is_contest and not self._is_cut_short(self.runs[0])
        return self.runs[0] if is_contest and first and first.sign and math.isfinite(first.value) else None

    @cached_property
    def differing(self) -> list[str]:
        """The settings that are not the same in all runs. Those that most runs have come first."""
        if not self.runs:
            return []
        first = self.runs[0].settings
        present: Counter[str] = Counter()
        differ: set[str] = set()
        for settings in (each.settings for each in self.runs):
            present.update(settings.keys())
            differ.update(name for name, value in settings.items() if first.get(name, ABSENT) != value)
        names = [name for name in present if name in differ or present[name] < len(self.runs)]
        return sorted(names, key=lambda name: (is_bookkeeping(name), -present[name]))

    @cached_property
    def labels(self) -> dict[Entry, str]:
        """Each run's name, with its id if another has the name too."""
        names = Counter(each.run.name for each in self.runs)
        return {
            each: f"{each.run.name} {short_id(each.run)}" if names[each.run.name] > 1 else each.run.name
            for each in self.runs
        }

    def leading_metrics(self, most: int) -> list[str]:
        votes: Counter[str] = Counter()
        for entry in self.runs:
            votes.update({name: most - place for place, name in enumerate(entry.ranked_metrics[:most])})
        return [name for name, _ in votes.most_common(most)]


def _scores(entries: Sequence[Entry]) -> dict[Entry, Score | None]:
    """Score each run by the criterion that most use, else by its own best, else by its leading metric's last value."""
    bests = Counter((each.best.metric, each.best.sign) for each in entries if each.best)
    usual = bests.most_common(1)[0][0] if bests else None
    return {each: (usual and each.best_of(*usual)) or each.best or _last_value(each) for each in entries}


def _last_value(entry: Entry) -> Score | None:
    if not entry.ranked_metrics:
        return None
    name = entry.ranked_metrics[0]
    found, sign = entry.metrics[name], -1.0 if is_reward(name) else float(is_loss(name))
    return Score(name, found.last, found.last_step, sign, False, found.ranks.last)
