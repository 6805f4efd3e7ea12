"""Makes the job's system figures of the ranks' own: the middle value, the worst, and whose that is."""

import math
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

from eventbus._state.rank_figures import LOW_IS_WORSE, MAPPED, RANKS_SAMPLED, WORST, WORST_RANK, ranks_in_a_row

Figures = Mapping[str, float]

_OF_THE_JOB = ("_per_second", "mfu_percent", "throughput_ranks")
"""Rank 0 works these out from all ranks' counts, so they have no middle."""


def spread(ranks: Mapping[int, Figures]) -> dict[str, float]:
    figures = {}
    for name, values in _by_name(ranks).items():
        if not name.endswith(_OF_THE_JOB):
            worst = _worst_of(name)(values, key=values.__getitem__)
            figures.update({name: median(values.values()), WORST + name: values[worst], WORST_RANK + name: worst})
    return {**figures, RANKS_SAMPLED: len(ranks)}


def rows(ranks: Mapping[int, Figures], world_size: int) -> dict[str, list[float]]:
    """For the heat maps, the worst value of each row of ranks."""
    size, found = ranks_in_a_row(world_size), {}
    for name, values in _by_name(ranks).items():
        if name in MAPPED:
            groups: list[list[float]] = [[] for _ in range(0, world_size, size)]
            for rank, value in values.items():
                groups[rank // size].append(value)
            found[name] = [float(f"{_worst_of(name)(group, default=math.nan):.4g}") for group in groups]
    return found


def _worst_of(name: str) -> Callable[..., Any]:
    return min if name in LOW_IS_WORSE else max


def _by_name(ranks: Mapping[int, Figures]) -> dict[str, dict[int, float]]:
    found: dict[str, dict[int, float]] = {}
    for rank, figures in ranks.items():
        for name, value in figures.items():
            found.setdefault(name, {})[rank] = value
    return found
