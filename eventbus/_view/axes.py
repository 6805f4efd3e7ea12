"""Chooses a chart's scale, limits and ticks, and how the ticks read."""

import math
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple

_LARGEST = 1e150  # well short of where the arithmetic overflows
_ABOUT_SO_MANY_TICKS = 5


class Axis(NamedTuple):
    low: float
    high: float
    is_logarithmic: bool = False
    is_whole: bool = False

    def scaled(self, value: float) -> float:
        return math.log10(max(value, 5e-324)) if self.is_logarithmic else max(-_LARGEST, min(value, _LARGEST))

    def placed(self, values: Sequence[float], start: float, end: float) -> list[float]:
        """Where each value lies, if the axis runs from `start` to `end`."""
        low, factor = self.low, (end - start) / (self.high - self.low)
        return [start + (each - low) * factor for each in self._all_scaled(values)]

    def _all_scaled(self, values: Sequence[float]) -> Iterable[float]:
        """Limiting each value takes most of the time, and is rarely needed."""
        if self.is_logarithmic:
            return map(math.log10 if min(values, default=1.0) > 0 else self.scaled, values)
        return values if max(map(abs, values), default=0.0) <= _LARGEST else map(self.scaled, values)

    def ticks(self) -> dict[str, float]:
        """Each label, and its value. No two read the same."""
        rough = (self.high - self.low) / _ABOUT_SO_MANY_TICKS
        power = 10.0 ** math.floor(math.log10(rough))
        gap = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.8)
        gap = max(gap, 1.0) if self.is_whole or self.is_logarithmic else gap
        places = [gap * number for number in range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)]
        values = [10 ** max(-323, min(place, 308)) for place in places] if self.is_logarithmic else places
        for digits in count(3):
            labels = [_label(value, digits) for value in values]
            is_exact = self.is_logarithmic or all(
                abs(float(a) - b) < gap / 100 for a, b in zip(labels, values, strict=True)
            )
            if is_exact or digits >= 17:
                break
        return dict(zip(labels, values, strict=True))


def _label(value: float, digits: int) -> str:
    if value == int(value) and abs(value) < 1e7:
        return str(int(value))
    mantissa, _, exponent = f"{value:.{digits}g}".partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else mantissa


def step_axis(steps: Sequence[float]) -> Axis:
    low, high = min(steps, default=0.0), max(steps, default=0.0)
    margin = max((high - low) * 0.02, high * 1e-12) if high > low else max(1.0, high * 1e-12)
    return Axis(low - margin, high + margin, is_whole=True)


def value_axis(values: Sequence[float], *, is_linear: bool = False) -> Axis:
    """Logarithmic only if most of the curve would otherwise lie flat on the floor, as a loss that falls fast does."""
    ordered = sorted(values) or [0.0]
    lies_flat = ordered[-1] > 100 * ordered[0] > 0 and ordered[len(ordered) // 2] < ordered[-1] / 20
    is_logarithmic = lies_flat and not is_linear
    scale = Axis(0, 1, is_logarithmic)
    low, high = scale.scaled(ordered[0]), scale.scaled(ordered[-1])
    is_flat = high - low <= max(abs(high) * 1e-12, 1e-150)
    if not is_flat:
        margin = (high - low) * 0.05
    elif abs(high) > 1e-150:
        margin = abs(high) / 10
    else:
        margin = 1.0
    return Axis(low - margin, high + margin, is_logarithmic)
