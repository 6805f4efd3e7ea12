"""Groups runs that repeat one experiment, and gives their mean and spread. The page's ranking.js does the same."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from eventbus._browse import settings
from eventbus._browse.comparing import Comparison
from eventbus._browse.entry import Entry
from eventbus._browse.judging import Criterion, Score
from eventbus._browse.queries import value_of
from eventbus._browse.settings import ABSENT, sameness_of
from eventbus.events import WENT_WELL


class Spread(NamedTuple):
    mean: float
    deviation: float | None
    """The sample's standard deviation, which one value does not have."""
    size: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread | None":
        if not values:
            return None
        mean = sum(value / len(values) for value in values)
        deviation = math.hypot(*(value - mean for value in values)) / math.sqrt(len(values) - 1 or math.nan)
        return cls(mean, deviation if math.isfinite(deviation) else None, len(values))


class Family(NamedTuple):
    name: str
    shared: dict[str, Any]
    """What tells it from the other families."""
    runs: list[Entry]
    counted: list[Entry]
    """The runs that ended well with a finite result, and of each seed only one."""
    left_out: Counter[str]
    """How many of the others there are, by the reason."""
    score: Score | None
    """With the mean as its value."""
    spread: Spread | None

    @property
    def known(self) -> dict[str, Any]:
        """`shared`, without the settings that its runs do not have."""
        return {name: value for name, value in self.shared.items() if value is not ABSENT}

    def value_of(self, key: str) -> Any:
        """The mean of its runs' values, if they are numbers, and otherwise the best run's."""
        values = [value for each in self.counted or self.runs if (value := value_of(each, key)) is not None]
        spread = Spread.of(values) if all(type(value) in (int, float) for value in values) else None
        return spread.mean if spread else next(iter(values), None)

    def statuses(self) -> str:
        counts = Counter(each.status for each in self.counted) + self.left_out
        return ", ".join(f"{count} {word}" for word, count in counts.items())

    def last(self, metric: str) -> Spread | None:
        return Spread.of([each.metrics[metric].last for each in self.counted if metric in each.metrics])


def families_of(comparison: Comparison, keys: Sequence[str] = ()) -> list[Family]:
    """By the given keys, or else runs that differ only in their seed. The best mean comes first."""
    members: dict[Hashable, list[Entry]] = {}
    for entry in comparison.runs:
        key = sameness_of([value_of(entry, each, ABSENT) for each in keys]) if keys else experiment_of(entry)
        members.setdefault(key, []).append(entry)
    experiments = [_experiment_settings(runs[0]) for runs in members.values()]
    names = settings.differing(experiments)
    found = []
    for runs, experiment in zip(members.values(), experiments, strict=True):
        if keys:
            name = _common_name(each.name for each in runs)
            shared = {key: value_of(runs[0], key, ABSENT) for key in keys}
        else:
            name, shared = experiment_name(runs[0]), {each: experiment.get(each, ABSENT) for each in names}
        found.append(_family(name, shared, runs))
    return sorted(found, key=lambda family: comparison.rank_of(family.score))


def experiment_name(entry: Entry) -> str:
    return entry.start.group or settings.without_seed(entry.name, entry.settings) or "seeds"


def _experiment_settings(entry: Entry) -> dict[str, Any]:
    return settings.experiment_in(entry.settings, [each.path for each in entry.saves[-3:]])


def experiment_of(entry: Entry) -> Hashable:
    """The same for runs that differ only in their seed."""
    shared = _experiment_settings(entry)
    return experiment_name(entry), *((name, sameness_of(shared[name])) for name in sorted(shared))


def trial_of(entry: Entry) -> Hashable:
    """The same for runs of one seed of one experiment. Runs that do not say their seed are each a trial.

    A branch has its trunk's random start.
    """
    seeds = sorted((name, sameness_of(each)) for name, each in entry.settings.items() if _fixes_a_seed(name, each))
    has_it_in_the_name = settings.without_seed(entry.name, entry.settings) != entry.name.strip("-_ ")
    if not seeds and not has_it_in_the_name:
        trunk = next((attempt.run for attempt, _ in entry.run.ancestors()), entry.run)
        return experiment_of(entry), trunk.attempts[0].key
    return experiment_of(entry), entry.name if has_it_in_the_name else None, *seeds


def _fixes_a_seed(name: str, value: object) -> bool:
    """None and -1 usually ask for a random one."""
    number = settings.number_in(value)
    return settings.is_seed(name) and number is not None and number >= 0


def _family(name: str, shared: dict[str, Any], runs: list[Entry]) -> Family:
    """The runs come from the best, so the first that ended well has the leading criterion."""
    criterion = next((each.score.criterion for each in runs if each.score and each.status in WENT_WELL), None)
    left_out: Counter[str] = Counter()
    by_trial: dict[Hashable, Entry] = {}
    # Of a seed that was run again the newest counts, but not a branch in place of its trunk.
    for entry in sorted(runs, key=lambda each: (each.row["parent"] is not None, -each.row["started"])):
        if reason := _why_not_counted(entry, criterion):
            left_out[reason] += 1
        elif by_trial.setdefault(trial_of(entry), entry) is not entry:
            left_out["repeated"] += 1
    counted = list(filter(set(by_trial.values()).__contains__, runs))
    scores = [each.score for each in counted if each.score]
    spread = Spread.of([each.value for each in scores])
    score = spread and scores[0]._replace(value=spread.mean)
    return Family(name, shared, runs, counted, Counter(dict(sorted(left_out.items()))), score, spread)


def _why_not_counted(entry: Entry, criterion: Criterion | None) -> str | None:
    if entry.status not in WENT_WELL:
        return entry.status
    found = criterion and entry.metrics.get(criterion.metric)
    # A best from before that is not where the setting leads.
    if entry.has_diverged or (found and not math.isfinite(found.last)):
        return "diverged"
    if entry.score is None or entry.score.criterion != criterion:
        return "with no result"
    return None


def _common_name(names: Iterable[str]) -> str:
    first, *others = dict.fromkeys(names)
    return f"{first} and {len(others)} more" if others else first
