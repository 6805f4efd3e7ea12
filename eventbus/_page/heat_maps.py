"""Metrics that come by the hundred, as heat maps over layers and steps."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from eventbus._page.packing import packed
from eventbus._state.history import Bucket
from eventbus._state.names import LAYERS, pattern_of
from eventbus._view import format as fmt

_MOST_COLUMNS = 128


def heat_maps(curves: Mapping[str, Sequence[Bucket]]) -> list[dict[str, Any]]:
    """One for each set of names that are alike. A cell has the value of its stretch that is furthest from 0."""
    alike: dict[str, dict[str, Sequence[Bucket]]] = {}
    for name, buckets in curves.items():
        pattern = next((f"{prefix}*" for prefix in LAYERS if name.startswith(prefix)), pattern_of(name))
        alike.setdefault(pattern, {})[name] = buckets
    return [{"name": pattern, "names": list(rows), **_cells(list(rows.values()))} for pattern, rows in alike.items()]


def _cells(rows: Sequence[Sequence[Bucket]]) -> dict[str, Any]:
    steps = sorted({bucket.step for row in rows for bucket in row})
    width = math.ceil(len(steps) / _MOST_COLUMNS)
    columns = {step: at // width for at, step in enumerate(steps)}
    count = columns[steps[-1]] + 1
    cells, nonfinite = [math.nan] * (len(rows) * count), []
    for number, row in enumerate(rows):
        for bucket in row:
            at, value = number * count + columns[bucket.step], max(bucket.high, bucket.low, key=abs)
            if bucket.size and not abs(cells[at]) > abs(value):
                cells[at] = value
            if bucket.nonfinite is not None:
                nonfinite.append([number, bucket.step, fmt.number(bucket.nonfinite)])
    last_steps = {column: step for step, column in columns.items()}
    return {
        "steps": packed(last_steps.values(), is_exact=True),
        "size": width * max(bucket.size for row in rows for bucket in row),
        "cells": packed(cells),
        "nonfinite": nonfinite,
    }
