"""Lets the weights of a rank's means travel with them, to where the ranks are merged."""

from collections.abc import Mapping
from typing import Any

from eventbus._capture.deferred import Captured, LateMetrics
from eventbus._capture.means import Means
from eventbus._monitor.tally import RULES, WEIGHT_OF


class _Weighed(LateMetrics):
    def __init__(self, means: Means) -> None:
        self._means = means

    def missing(self) -> int:
        return self._means.missing()

    def read(self) -> dict[str, float]:
        return _with_weights(self._means.read(), self._means)


def _with_weights(values: dict[str, float], means: Means) -> dict[str, float]:
    for name in tuple(values):
        values[WEIGHT_OF + name] = means.weights[name]
    return values


def weighed(means: Means) -> Captured:
    captured = means.captured()
    return _with_weights(captured, means) if isinstance(captured, dict) else _Weighed(means)


def as_metrics(weights: Mapping[str, Any]) -> dict[str, Any]:
    """Each is a number, which may be on a device, or the name of a rule."""
    return {WEIGHT_OF + name: RULES[each] if isinstance(each, str) else each for name, each in weights.items()}
