"""The part of the page's data that is about all runs. The page filters, groups and ranks them itself."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from eventbus._browse import cells, settings
from eventbus._browse.comparing import Comparison
from eventbus._browse.entry import GOING, Entry
from eventbus._browse.families import experiment_name, experiment_of, trial_of
from eventbus._page.curves import plain_metrics
from eventbus._state.attempts import RunRecord
from eventbus._view import format as fmt
from eventbus._view.phrases import of_ranks
from eventbus._view.shortening import shortened
from eventbus.events import WENT_WELL

_MOST_METRICS = 300
_LABEL_WIDTH, _LONGEST_TEXT = 36, 1000


def key_of(run: RunRecord) -> str:
    """It stays the same when the run is resumed, or other runs come and go."""
    return _digest(run.attempts[0].key)


class Overview:
    """Remembers when each run last changed, so that a live page gets only those."""

    def __init__(self) -> None:
        self.serial = 0
        self._common: dict[str, Any] = {}
        self._runs: dict[str, tuple[int, dict[str, Any]]] = {}
        self._facts: dict[Entry, dict[str, Any]] = {}

    def update(self, entries: Sequence[Entry]) -> None:
        self.serial += 1
        self._facts = {each: self._facts.get(each) or _facts(each) for each in entries}
        labels = {each: fmt.one_line(label[:_LONGEST_TEXT]) for each, label in Comparison(entries).labels.items()}
        short, usual = (
            shortened(labels.values(), _LABEL_WIDTH),
            _usual([each["settings"] for each in self._facts.values()]),
        )
        before, self._runs = self._runs, {}
        for entry, facts in self._facts.items():
            own = facts["settings"]
            run = facts | {
                "label": short[labels[entry]],
                "shortId": entry.run.short_id,
                "columns": {name: _plain(value) for name, value in entry.row.items() if "/" not in name},
                "checkpoint": fmt.one_line(cells.checkpoint_text(entry)),
                "parentKey": entry.run.parent and key_of(entry.run.parent.run),
                "settings": [
                    pair for pair in own if pair[0] not in usual or not _is_identical(usual[pair[0]], pair[1])
                ],
                "lacks": list(usual.keys() - {name for name, _ in own}),
            }
            serial, known = before.get(key := key_of(entry.run), (0, None))
            self._runs[key] = (serial if run == known else self.serial), run
        names = {name: None for each in entries for name in each.settings}
        self._common = {
            "keys": list(self._runs),
            "settings": list(names),
            "usual": list(usual.items()),
            "seeds": list(filter(settings.is_seed, names)),
            "bookkeeping": list(filter(settings.is_bookkeeping, names)),
        }

    def since(self, serial: int = 0) -> dict[str, Any]:
        return self._common | {"runs": {key: run for key, (at, run) in self._runs.items() if at > serial}}


def _is_identical(one: object, other: object) -> bool:
    return type(one) is type(other) and one == other


def _usual(all_settings: list[list[tuple[str, Any]]]) -> dict[str, Any]:
    """The settings that most runs have, which are sent once. A trainer has hundreds."""
    counts = Counter((name, type(value), value) for pairs in all_settings for name, value in pairs)
    return {name: value for (name, _, value), count in counts.items() if 2 * count > len(all_settings)}


def _facts(entry: Entry) -> dict[str, Any]:
    """What does not depend on the other runs. Users' names are in pairs, since an object would reorder numbers."""
    score, names = entry.score, plain_metrics(entry, tuple(entry.metrics))
    return {
        # The page asks for a run's curves again when this changes.
        "version": _digest([entry.status, entry.run.labels, *((each.time, each.step) for each in entry.run.attempts)]),
        "settings": [(name, _plain(value)) for name, value in entry.settings.items()],
        "metrics": [(name, _metric(entry, name)) for name in names[:_MOST_METRICS]],
        "lacksMetrics": len(entry.metrics) > len(names[:_MOST_METRICS]),
        "score": score and {**score.criterion._asdict(), "value": _plain(score.value), "ranks": of_ranks(score.share)},
        "monitored": entry.monitored,
        "wentWell": entry.status in WENT_WELL,
        "hasDiverged": entry.has_diverged,
        "isGoing": entry.status in GOING,
        "tags": entry.run.tags,
        "progress": cells.progress_text(entry),
        "experiment": _digest(experiment_of(entry)),
        "experimentName": fmt.short(experiment_name(entry), _LONGEST_TEXT),
        "trial": _digest(trial_of(entry)),
    }


def _metric(entry: Entry, name: str) -> dict[str, Any]:
    each = entry.metrics[name]
    found = {"last": _plain(each.last), "mode": entry.mode_of(name)}
    if each.is_finite:
        found |= {"min": each.low, "max": each.high}
    if each.shares is not None:
        found["ranks"] = dict(zip(("last", "min", "max"), map(of_ranks, each.shares), strict=False))
    return found


def _plain(value: object) -> Any:
    """What JSON or a script cannot hold is a text, spelt as the command's filters see it."""
    if value is None or isinstance(value, bool):
        return value
    if (isinstance(value, float) and math.isfinite(value)) or (isinstance(value, int) and abs(value) <= 2**53):
        return value
    return fmt.clip(str(value), _LONGEST_TEXT)


def _digest(thing: object) -> str:
    return hashlib.sha256(repr(thing).encode()).hexdigest()[:10]
