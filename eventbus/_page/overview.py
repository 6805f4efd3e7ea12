"""The part of the page's data that is about all runs: their names, and the tables."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

from eventbus._browse import cells
from eventbus._browse.comparing import Comparison
from eventbus._browse.entry import Entry
from eventbus._browse.families import Family, families_of
from eventbus._view import format as fmt
from eventbus._view.shortening import shortened

_MOST_COLUMNS = 40
_LABEL_WIDTH = 36


def key_of(entry: Entry) -> str:
    """It stays the same when the run is resumed, or other runs come and go."""
    return _digest(entry.run.attempts[0].key)


def overview(comparison: Comparison) -> dict[str, Any]:
    runs, metrics = comparison.runs, comparison.leading_metrics(3)
    labels = {each: fmt.one_line(label[:1000]) for each, label in comparison.labels.items()}
    short = shortened(labels.values(), _LABEL_WIDTH)
    rows = [(short[labels[each]], [each]) for each in runs]
    tables = {"runs": _table(cells.run_columns(comparison, runs, metrics), rows)}
    groupings = {"seeds": families_of(comparison)}
    if any(each.start.group for each in runs):
        groupings["group"] = families_of(comparison, ["group"])
    for name, families in groupings.items():
        if len(families) < len(runs):
            rows = list(zip(_family_labels(families), (each.runs for each in families), strict=True))
            tables[name] = _table(cells.family_columns(comparison, families, metrics), rows)
    return {
        "runs": {key_of(each): _about(each, short[labels[each]]) for each in runs},
        "winner": comparison.winner and key_of(comparison.winner),
        "tables": tables,
    }


def _about(entry: Entry, label: str) -> dict[str, Any]:
    words = [entry.run.name, entry.run.unique_id, entry.status, entry.start.group or "", *entry.start.tags]
    return {
        "label": label,
        "status": entry.status,
        "words": " ".join(words),
        # The page asks for a run's curves again when this changes.
        "version": _digest([entry.status, *((each.time, each.step) for each in entry.run.attempts)]),
    }


def _family_labels(families: Sequence[Family]) -> list[str]:
    labels = [
        fmt.one_line(" ".join([each.name, *(f"{name}={value}" for name, value in each.known.items())])[:1000])
        for each in families
    ]
    short = shortened(labels, _LABEL_WIDTH)
    return [short[label] for label in labels]


def _table(columns: list[cells.Column], rows: list[tuple[str, list[Entry]]]) -> dict[str, Any]:
    columns = columns[:_MOST_COLUMNS]
    return {
        "columns": [{"heading": fmt.one_line(each.heading), "isNumeric": each.is_numeric} for each in columns],
        "rows": [
            {
                "label": label,
                "keys": list(map(key_of, runs)),
                "texts": [each.texts[at] for each in columns],
                "values": [_plain(each.values[at]) for each in columns],
            }
            for at, (label, runs) in enumerate(rows)
        ],
    }


def _plain(value: object) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or type(value) is int else fmt.clip(str(value), 500)


def _digest(thing: object) -> str:
    return hashlib.sha256(repr(thing).encode()).hexdigest()[:16]
