"""Lets the weights of a rank's means travel with them, to where the ranks are merged."""

from collections.abc import Mapping
from typing import Any

from eventbus._capture.deferred import LateMetrics
from eventbus._capture.means import Means
from eventbus._monitor.tally import RULES
from eventbus._state.rows import WEIGHT_OF


class Weighed(LateMetrics):
    """The means, and their weights beside them."""

    def __init__(self, means: Means) -> None:
        self._means = means

    def missing(self) -> int:
        return self._means.missing()

    def read(self) -> dict[str, float]:
        values = self._means.read()
        return values and values | as_metrics(self._means.weights)


def as_metrics(weights: Mapping[str, Any]) -> dict[str, Any]:
    """Each is a number, which may be on a device, or the name of a rule."""
    return {WEIGHT_OF + name: RULES[each] if isinstance(each, str) else each for name, each in weights.items()}
