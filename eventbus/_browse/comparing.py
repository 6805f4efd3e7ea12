"""Puts runs side by side. Only runs that are judged by the same criterion are ranked against each other."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from eventbus._browse import settings
from eventbus._browse.entry import Entry
from eventbus._browse.judging import Score


class Comparison:
    """The page's ranking.js does the same for the rows that its filter leaves."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        counts = Counter(each.score.criterion for each in entries if each.score)
        order = sorted(counts, key=lambda each: (-each.grade, -counts[each]))
        self.criterion = order[0] if order else None
        self._places = {criterion: place for place, criterion in enumerate(order)}
        self.runs = sorted(entries, key=self._rank_of_run)

    def _rank_of_run(self, entry: Entry) -> tuple[float, bool, float]:
        place, value = self.rank_of(entry.score)
        return place, entry.is_cut_short, value

    def rank_of(self, score: Score | None) -> tuple[float, float]:
        if score is None:
            return math.inf, 0.0
        return self._places[score.criterion], score.badness

    @cached_property
    def winners(self) -> set[Entry]:
        """The best run of each criterion that has a contest and a known direction."""
        rivals: dict[object, list[Entry]] = {}
        for entry in self.runs:
            if entry.score is not None and entry.score.may_win_beside(self.criterion):
                rivals.setdefault(entry.score.criterion, []).append(entry)
        firsts = [runs[0] for runs in rivals.values() if len(runs) > 1]
        return {each for each in firsts if not each.is_cut_short and each.score and each.score.badness < math.inf}

    @cached_property
    def differing(self) -> list[str]:
        return settings.differing([each.settings for each in self.runs])

    @cached_property
    def labels(self) -> dict[Entry, str]:
        """Each run's name, with its id if another has the name too."""
        names = Counter(each.name for each in self.runs)
        return {each: f"{each.name} {each.run.short_id}" if names[each.name] > 1 else each.name for each in self.runs}

    def leading_metrics(self, most: int) -> list[str]:
        votes: Counter[str] = Counter()
        for entry in self.runs:
            votes.update({name: most - place for place, name in enumerate(entry.ranked_metrics[:most])})
        return [name for name, _ in votes.most_common(most)]
