"""A run's system figures: curves over time, and for several ranks heat maps over ranks and time."""

import math
from typing import Any

import numpy as np

from eventbus._page.heat_maps import MOST_COLUMNS
from eventbus._page.packing import packed
from eventbus._page.values import Array, Points, RunValues, joined
from eventbus._state.rank_figures import LOW_IS_WORSE, MAPPED, WORST, WORST_RANK, ranks_in_a_row
from eventbus._view import format as fmt


def system_curves(values: RunValues) -> list[dict[str, Any]]:
    """Against the seconds of training, since a job may make no steps."""
    parts: dict[str, list[Points]] = {}
    for _, shape, seconds, rows in values.by_time("system"):
        for name, row in zip(shape.names, rows, strict=True):
            parts.setdefault(name, []).append(Points(seconds, np.where(np.isfinite(row), row, np.nan)))
    found = {name: joined(each) for name, each in parts.items()}
    return [
        {"name": fmt.one_line(name), **_stretches(points), "worst": _worst(name, found)}
        for name, points in found.items()
        if len(points.steps) > 1 and not name.startswith((WORST, WORST_RANK))
    ]


def _starts(count: int) -> Array:
    return np.arange(0, count, math.ceil(count / MOST_COLUMNS))


def _stretches(points: Points) -> dict[str, str]:
    starts = _starts(len(points.steps))
    sizes = np.diff(starts, append=len(points.steps))
    with np.errstate(all="ignore"):
        means = {
            name: packed(np.add.reduceat(each, starts) / sizes)
            for name, each in zip(("steps", "mean"), points, strict=True)
        }
    return means | {
        "low": packed(np.fmin.reduceat(points.values, starts)),
        "high": packed(np.fmax.reduceat(points.values, starts)),
    }


def _worst(name: str, found: dict[str, Points]) -> dict[str, Any] | None:
    """The worst rank's curve. A point that stands for several samples names a rank only if they agree."""
    worst, whose = found.get(WORST + name), found.get(WORST_RANK + name)
    if worst is None or whose is None or len(worst.steps) != len(whose.steps):
        return None
    starts = _starts(len(whose.steps))
    pairs = zip(np.minimum.reduceat(whose.values, starts), np.maximum.reduceat(whose.values, starts), strict=True)
    return {**_stretches(worst), "ranks": [float(low) if low == high else None for low, high in pairs]}


def rank_maps(values: RunValues) -> list[dict[str, Any]]:
    """Samples that share a column leave their worst value in it."""
    found: dict[str, list[tuple[int, Array, Array]]] = {}
    for attempt, shape, seconds, rows in values.by_time("ranks"):
        size = attempt.start.world_size
        if shape.label in MAPPED and size and len(rows) == math.ceil(size / ranks_in_a_row(size)):
            found.setdefault(shape.label, []).append((size, seconds, rows))
    return [_rank_map(name, tables) for name, tables in found.items()]


def _rank_map(name: str, tables: list[tuple[int, Array, Array]]) -> dict[str, Any]:
    world_size = tables[-1][0]
    alike = [each for each in tables if each[0] == world_size]
    seconds, rows = np.concatenate([each[1] for each in alike]), np.hstack([each[2] for each in alike])
    starts, worst = _starts(len(seconds)), np.fmin if name in LOW_IS_WORSE else np.fmax
    size = ranks_in_a_row(world_size)
    ranks = [(first, min(first + size, world_size) - 1) for first in range(0, world_size, size)]
    return {
        "name": f"{name} by rank",
        "names": [f"rank {first}" if first == last else f"ranks {first}-{last}" for first, last in ranks],
        "steps": packed(np.maximum.reduceat(seconds, starts), is_exact=True),
        "cells": packed(worst.reduceat(np.where(np.isfinite(rows), rows, np.nan), starts, axis=1)),
        "lacksAttempts": len(alike) < len(tables),
    }
