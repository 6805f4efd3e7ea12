"""Turns any number of points into a curve that a page can draw, without moving it.

Stretches are a power of two wide and begin at multiples of that, so the page can give all runs of a chart the same
ones. A stretch stands at the mean of its steps, and keeps its extremes.
"""

import math
from typing import Any

import numpy as np

from eventbus._page.packing import packed
from eventbus._page.values import ALL_STEPS, Array, Points, Steps
from eventbus._view import format as fmt

MOST_POINTS = 1000
BYTES_A_POINT = 32
_MOST_SPIKES = 12


def curve(points: Points, steps: Steps = ALL_STEPS, most: int = MOST_POINTS) -> dict[str, Any]:
    """With few enough points in the range, they are exact, and one beyond each end lets the line run on."""
    begin, end = np.searchsorted(points.steps, steps[0]), np.searchsorted(points.steps, steps[1], "right")
    if end - begin <= most:
        exact = slice(max(0, begin - 1), end + 1)
        at, values = points.steps[exact], points.values[exact]
        nonfinite = [[at[each].item(), fmt.number(values[each])] for each in np.flatnonzero(~np.isfinite(values))]
        found = {"steps": packed(at, is_exact=True), "mean": packed(values, is_exact=True)}
        return found | {"width": 0, "nonfinite": nonfinite, "spikes": []}
    first, last = int(points.steps[begin]), int(points.steps[end - 1])
    width = 2 ** max(0, math.ceil(math.log2((last - first + 1) / (most - 1))))
    edges = np.arange(first // width, last // width + 1) * width
    whole = slice(
        np.searchsorted(points.steps, edges[0]), np.searchsorted(points.steps, edges[-1] + (width - 1), "right")
    )
    at, values = points.steps[whole], points.values[whole]
    with np.errstate(all="ignore"):
        return {"width": width, **_stretches(at, values, np.unique(np.searchsorted(at, edges)))}


def _stretches(steps: Array, values: Array, starts: Array) -> dict[str, Any]:
    sizes = np.diff(starts, append=len(values))
    is_finite = np.isfinite(values)
    finite = np.where(is_finite, values, np.nan)
    counts = np.add.reduceat(is_finite, starts, dtype=np.int64)
    low, high = np.fmin.reduceat(finite, starts), np.fmax.reduceat(finite, starts)
    scale = 2.0 ** -math.ceil(math.log2(sizes.max()))  # so that a sum cannot overflow
    mean = np.clip(np.add.reduceat(np.where(is_finite, values, 0.0) * scale, starts) / counts / scale, low, high)
    of_finite = np.add.reduceat(np.where(is_finite, steps, 0), starts, dtype=np.float64) / counts
    places = np.where(counts > 0, of_finite, steps[starts])
    odd = np.flatnonzero(~is_finite)
    first_odd = odd[np.searchsorted(odd, starts[counts < sizes])]
    spikes = []
    for stretch, value in _spikes(mean, low, high):
        inside = slice(starts[stretch], starts[stretch] + sizes[stretch])
        step = steps[inside][np.argmax(values[inside] == value)].item()
        spikes.append({"step": step, "value": value, "isUp": bool(value > mean[stretch])})
    return {
        "steps": packed(places, is_exact=True),
        **{name: packed(each) for name, each in {"mean": mean, "low": low, "high": high, "counts": counts}.items()},
        "nonfinite": [[steps[each].item(), fmt.number(values[each])] for each in first_odd],
        "spikes": spikes,
    }


def _spikes(mean: Array, low: Array, high: Array) -> list[tuple[int, float]]:
    """The stretches whose lowest or highest value stands out, from the largest."""
    found = []
    for extremes, sign in ((high, 1), (low, -1)):
        reaches = np.nan_to_num(np.abs(extremes - mean))
        beside = np.pad(reaches, 1, constant_values=np.inf)
        is_wider = (reaches > 3 * np.minimum(beside[:-2], beside[2:])) & (reaches > np.abs(mean) * 1e-5)
        # A slope or a stair is wide too, but does not come back. A spike may reach into the next stretch.
        heights = np.pad(sign * extremes, 2, constant_values=np.nan)
        is_peak = ~(heights[1:-3] >= heights[2:-2]) & ~(heights[3:-1] > heights[2:-2])
        excess = heights[2:-2] - np.maximum(heights[:-4], np.nan_to_num(heights[4:], nan=-np.inf))
        for at in np.flatnonzero(is_wider & is_peak & (excess > reaches / 2)):
            around = np.sort(reaches[max(0, at - 10) : at + 11])
            if excess[at] > 4 * around[(len(around) - 1) * 3 // 4]:
                found.append((reaches[at], int(at), float(extremes[at])))
    return [each[1:] for each in sorted(found, reverse=True)[:_MOST_SPIKES]]
