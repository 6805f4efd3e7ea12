"""A metric's whole curve in bounded memory."""

import math
import struct
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

MOST_BUCKETS = 400
_PACKING = struct.Struct("<qqdddd")


class Bucket(NamedTuple):
    """A stretch of steps. It keeps its extremes, so thinning never hides a spike."""

    step: int
    """The last step in it."""
    size: int
    """How many finite values it holds."""
    mean: float
    low: float
    high: float
    nonfinite: float | None
    """The last NaN or infinity in the stretch, if there was one."""


def _bucket(step: int, values: Sequence[float]) -> Bucket:
    mean = sum(values) / len(values)
    if math.isfinite(mean):
        return Bucket(step, len(values), mean, min(values), max(values), None)
    finite = [value for value in values if math.isfinite(value)]
    nonfinite = next((value for value in reversed(values) if not math.isfinite(value)), None)
    if not finite:
        return Bucket(step, 0, math.nan, math.inf, -math.inf, nonfinite)
    mean = sum(value / len(finite) for value in finite)
    return Bucket(step, len(finite), mean, min(finite), max(finite), nonfinite)


def _joined(earlier: Bucket, later: Bucket) -> Bucket:
    _, size, mean, low, high, nonfinite = earlier
    if not size:
        mean = later.mean
    elif later.size:
        mean = mean * (size / (size + later.size)) + later.mean * (later.size / (size + later.size))
    if later.nonfinite is not None:
        nonfinite = later.nonfinite
    return Bucket(later.step, size + later.size, mean, min(low, later.low), max(high, later.high), nonfinite)


def merge(buckets: Iterable[Bucket]) -> Bucket:
    return reduce(_joined, buckets)


def packed_buckets(buckets: Sequence[Bucket]) -> bytes:
    pack = _PACKING.pack
    return b"".join([pack(step, size, mean, low, high, odd or 0.0) for step, size, mean, low, high, odd in buckets])


def unpacked_buckets(data: bytes) -> tuple[Bucket, ...]:
    return tuple(Bucket._make((*each[:5], each[5] or None)) for each in _PACKING.iter_unpack(data))


def regroup(buckets: Sequence[Bucket], most: int) -> list[Bucket]:
    """At most `most` buckets over the same steps."""
    parts = min(most, len(buckets))
    return [merge(buckets[i * len(buckets) // parts : (i + 1) * len(buckets) // parts]) for i in range(parts)]


class Curve:
    """Buckets of equal width in steps. The width doubles whenever there are too many."""

    def __init__(self, buckets: Iterable[Bucket] = ()) -> None:
        self._width = 1
        self._buckets = list(buckets)
        self._frozen: tuple[Bucket, ...] | None = None

    def extend(self, steps: Sequence[int], values: Sequence[float]) -> None:
        self._frozen = None
        if len(steps) > 1 and list(steps) != sorted(steps):
            for step, value in zip(steps, values, strict=True):
                self.extend([step], [value])
            return
        # Widen first, so that a long stretch is not cut into buckets only to have them merged again.
        while len(steps) > MOST_BUCKETS and (steps[-1] - steps[0]) // self._width > MOST_BUCKETS:
            self._widen()
        start = 0
        while start < len(steps):
            end = bisect_left(steps, (steps[start] // self._width + 1) * self._width, start)
            self._append(_bucket(steps[end - 1], values[start:end]))
            start = end
            while len(self._buckets) > MOST_BUCKETS:
                self._widen()

    def _append(self, bucket: Bucket) -> None:
        buckets, width = self._buckets, self._width
        if not buckets or bucket.step // width > buckets[-1].step // width:
            buckets.append(bucket)
            return
        at = len(buckets) - 1
        if bucket.step < buckets[at].step:  # a value that was added to an earlier step
            at = bisect_left(buckets, bucket.step // width, key=lambda each: each.step // width)
        if buckets[at].step // width == bucket.step // width:
            if bucket.step < buckets[at].step:
                bucket = bucket._replace(step=buckets[at].step)
            buckets[at] = _joined(buckets[at], bucket)
        else:
            buckets.insert(at, bucket)

    def _widen(self) -> None:
        self._width *= 2
        narrow, self._buckets = self._buckets, []
        for bucket in narrow:
            self._append(bucket)

    def frozen(self) -> tuple[Bucket, ...]:
        if self._frozen is None:
            self._frozen = tuple(self._buckets)
        return self._frozen
