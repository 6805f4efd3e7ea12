"""One run's curves, as the page's scripts take them."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

from eventbus._browse.entry import Entry
from eventbus._page.digest import FINE_BUCKETS
from eventbus._page.digests import RunDigests
from eventbus._page.heat_maps import heat_maps
from eventbus._page.packing import packed
from eventbus._state.history import Bucket, regroup
from eventbus._state.names import bulk_among
from eventbus._view import format as fmt
from eventbus._view import ranking

BYTES_A_POINT = 27
_MOST_FAVOURED = 4


def curve(buckets: Sequence[Bucket], most: int = FINE_BUCKETS) -> dict[str, Any]:
    if len(buckets) > most:  # by a whole factor, so that all points stand for as many steps
        buckets = regroup(buckets, math.ceil(len(buckets) / math.ceil(len(buckets) / most)))
    nonfinite = [[each.step, fmt.number(each.nonfinite)] for each in buckets if each.nonfinite is not None]
    steps, sizes, means, lows, highs, _ = zip(*buckets, strict=True)
    found = {"steps": packed(steps, is_exact=True), "size": max(sizes), "nonfinite": nonfinite}
    if max(sizes) <= 1:  # the values themselves, which keep every digit
        return found | {"mean": packed(means, is_exact=True)}
    return found | {"mean": packed(means), "low": packed(lows), "high": packed(highs)}


class RunCurves:
    def __init__(self, entry: Entry, digests: RunDigests) -> None:
        self._entry = entry
        # A later evaluation stays off the curves, since it may be of other weights.
        self._digests = {attempt: digest for attempt, digest in digests.own.items() if not attempt.only_looked}
        self._drawn = [*digests.inherited, *self._digests.values()]
        self._names = tuple(dict.fromkeys(name for digest in self._drawn for name in digest.curves))
        self._bulk = bulk_among(self._names)

    def _buckets(self, name: str) -> Sequence[Bucket]:
        parts = [digest.curves[name].frozen() for digest in self._drawn if name in digest.curves]
        return parts[0] if len(parts) == 1 else sorted(chain(*parts), key=lambda bucket: bucket.step)

    def curves(self, most_points: int = FINE_BUCKETS, most_curves: int | None = None) -> dict[str, Any]:
        """From the most important. Metrics that come by the hundred are in `layers`, unless the run favours them."""
        ranked = dict.fromkeys([*self._entry.ranked_metrics, *self._names])
        of_steps = self._entry.step_metrics
        ranks = ranking.ranks(self._entry.metrics, self._entry.preference)
        known, favoured = set(self._names), [name for name in ranks if ranks[name].is_featured][:_MOST_FAVOURED]
        names = [name for name in ranked if name in known and (name not in self._bulk or name in favoured)]
        return {
            "curves": [
                {"name": name, "isOfSteps": name in of_steps, **curve(self._buckets(name), most_points)}
                for name in names[:most_curves]
            ],
            "leftOut": len(names[most_curves:]) if most_curves else 0,
            "seconds": _axis(self._seconds(most_points)),
            "epochs": _axis(sorted({s: e for each in self._drawn for s, e in each.epochs.items()}.items())),
        }

    def _seconds(self, most_points: int) -> list[tuple[int, float]]:
        """Of training, without the waits between attempts."""
        points: list[tuple[int, float]] = []
        for attempt, digest in self._digests.items():
            before, buckets = attempt.seconds_before, digest.seconds.frozen()
            thinned = [*buckets[: -1 : 1 + 2 * len(buckets) // most_points], *buckets[-1:]]
            points += [] if points else [(attempt.start.step, before)]
            points += ((each.step, before + each.high - attempt.start.time) for each in thinned)
        return sorted(points)

    def layers(self) -> list[dict[str, Any]]:
        return heat_maps({name: self._buckets(name) for name in self._names if name in self._bulk})


def _axis(points: Sequence[tuple[int, float]]) -> dict[str, str] | None:
    if not points:
        return None
    return {"steps": packed((step for step, _ in points), is_exact=True), "mean": packed(value for _, value in points)}
