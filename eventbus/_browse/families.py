"""Groups runs that repeat one experiment, and gives their mean and spread."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from eventbus._browse.comparing import ABSENT, Comparison
from eventbus._browse.entry import Entry, Score
from eventbus._browse.queries import value_of
from eventbus._state.settings import is_bookkeeping

_SEED = re.compile(r"(^|[._])(seed|random_state|seed_everything)$", re.IGNORECASE)


class Spread(NamedTuple):
    mean: float
    deviation: float | None
    """The sample's standard deviation, which one value does not have."""
    size: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread | None":
        """One run that went to NaN makes the mean NaN, since leaving it out would flatter the rest."""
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
    score: Score | None
    """With the mean as its value."""
    spread: Spread | None

    @property
    def known(self) -> dict[str, Any]:
        """`shared`, without the settings that its runs do not have."""
        return {name: value for name, value in self.shared.items() if value is not ABSENT}

    def value_of(self, key: str) -> Any:
        """The mean of its runs' values, if they are numbers, and otherwise the best run's."""
        values = [value for each in self.runs if (value := value_of(each, key)) is not None]
        spread = Spread.of(values) if all(type(value) in (int, float) for value in values) else None
        return spread.mean if spread else next(iter(values), None)

    def statuses(self) -> str:
        return ", ".join(f"{count} {status}" for status, count in Counter(each.status for each in self.runs).items())

    def last(self, metric: str) -> Spread | None:
        return Spread.of([each.metrics[metric].last for each in self.runs if metric in each.metrics])


def families_of(comparison: Comparison, keys: Sequence[str] = ()) -> list[Family]:
    """By the given keys, or else runs that differ only in their seed. The best mean comes first."""
    settings = [name for name in comparison.differing if not (_SEED.search(name) or is_bookkeeping(name))]
    members: dict[str, tuple[str, dict[str, Any], list[Entry]]] = {}
    for entry in comparison.runs:
        shared = {
            key: value_of(entry, key, ABSENT) if keys else _shared_setting(entry, key) for key in keys or settings
        }
        name = "" if keys else entry.start.group or _without_seed(entry.run.name, entry)
        members.setdefault(repr((name, shared)), (name, shared, []))[2].append(entry)
    found = [_family(*each, comparison.scores) for each in members.values()]
    return sorted(found, key=lambda family: comparison.rank_of(family.score))


def _family(name: str, shared: dict[str, Any], runs: list[Entry], scores: dict[Entry, Score | None]) -> Family:
    first = scores[runs[0]]
    spread = first and Spread.of([value for run in runs if (value := _value_like(first, run, scores[run])) is not None])
    score = first._replace(value=spread.mean) if first and spread else None
    return Family(name or _common_name(each.run.name for each in runs), shared, runs, score, spread)


def _value_like(first: Score, run: Entry, own: Score | None) -> float | None:
    """A run that logged the metric and never had a finite value counts as NaN."""
    if own is not None and (own.metric, own.is_best) == (first.metric, first.is_best):
        return own.value
    return math.nan if first.metric in run.metrics else None


def _shared_setting(entry: Entry, name: str) -> Any:
    """A path such as `out/seed3` differs from seed to seed, and is no other experiment."""
    value = entry.settings.get(name, ABSENT)
    return _without_seed(value, entry) if isinstance(value, str) and ("/" in value or "seed" in value) else value


def _without_seed(text: str, entry: Entry) -> str:
    """`small-seed3`, `small_s3` and `small-3` are all `small`, if 3 is the run's seed."""
    seeds = [re.escape(str(value)) for name, value in entry.settings.items() if _SEED.search(name)]
    name = re.sub(r"[-_ ,/]*seed[-_= ]?\d+", "", text, flags=re.IGNORECASE)
    if seeds and name == text:
        name = re.sub(rf"[-_ /]s?({'|'.join(seeds)})$", "", name)
    return name.strip("-_ ")


def _common_name(names: Iterable[str]) -> str:
    first, *others = dict.fromkeys(names)
    return f"{first} and {len(others)} more" if others else first
