"""One run's curves, as the page's scripts take them."""

import math
from typing import Any

from eventbus._browse.entry import Entry
from eventbus._page.packing import packed
from eventbus._page.thinning import MOST_POINTS, curve
from eventbus._page.values import ALL_STEPS, Points, RunValues, Steps
from eventbus._state.names import bulk_among
from eventbus._view import ranking

_MOST_FAVOURED = 4


def plain_metrics(entry: Entry, names: tuple[str, ...]) -> list[str]:
    """From the most important, without those that come by the hundred, unless the run favours them."""
    bulk, ranks = bulk_among(names), ranking.ranks(entry.metrics, entry.preference)
    known, favoured = set(names), [name for name in ranks if ranks[name].is_featured][:_MOST_FAVOURED]
    return [
        name for name in dict.fromkeys([*ranks, *names]) if name in known and (name not in bulk or name in favoured)
    ]


def outline(entry: Entry, values: RunValues) -> dict[str, Any]:
    """Which curves it has. A search also finds those in `bulk`."""
    plain = plain_metrics(entry, tuple(values.names))
    listed = set(plain)
    return {
        "metrics": [
            {
                "name": name,
                "isOfSteps": values.names[name],
                "mode": entry.mode_of(name),
            }
            for name in plain
        ],
        "bulk": [name for name in values.names if name not in listed],
        "hasSuperseded": bool(values.superseded),
        "epochs": _knots(values.epochs()),
    }


def _knots(points: Points) -> dict[str, str] | None:
    if not (count := len(points.steps)):
        return None
    kept = [*range(0, count - 1, math.ceil(count / MOST_POINTS)), count - 1]
    return {"steps": packed(points.steps[kept], is_exact=True), "mean": packed(points.values[kept])}


def superseded_curves(
    values: RunValues, name: str, steps: Steps = ALL_STEPS, most: int = MOST_POINTS
) -> list[dict[str, Any]]:
    """One for each attempt whose steps a later one repeated."""
    found = []
    for piece in values.superseded:
        if len((points := values.points(name, steps, [piece])).steps):
            found.append({"attempt": values.run.attempts.index(piece.attempt) + 1, **curve(points, steps, most)})
    return found
