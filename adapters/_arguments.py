"""Checks the arguments that the calls on a run share."""

import math
import operator
import sys
from collections.abc import Mapping
from typing import Any

from eventbus._capture.deferred import Value
from eventbus._run.reporter import Reporter


def merged(metrics: Mapping[str, Any] | None, named: dict[str, Any]) -> Mapping[str, Any]:
    if "weight" in named:
        raise TypeError('this call takes no weight; for a metric of that name, pass {"weight": value}')
    if metrics is None:
        return named
    if not isinstance(metrics, Mapping):
        raise TypeError(f"metrics need names, as in loss=value or a mapping; got {type(metrics).__name__}")
    return {**metrics, **named} if named else metrics


def weight_of(weight: Any, reporter: Reporter) -> Value:
    """A weight that cannot be used leaves the batch out: bad data must not end the run."""
    value = reporter.read({"weight": weight}).get("weight", 0.0)
    if isinstance(value, float) and not 0 <= value < math.inf:
        reporter.warn("bad weight", f"batches with a weight such as {value} are left out of the mean")
        return 0.0
    return value


def count_argument(name: str, value: Any, least: int = 0) -> int:
    try:
        count = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None
    if count < least:
        raise ValueError(f"{name} must be at least {least}, not {count}")
    return count


def length_of(items: Any) -> int | None:
    try:
        length = len(items)
    except (TypeError, NotImplementedError, OverflowError):
        return None
    return length if length < sys.maxsize // 2 else None  # a stand-in for "endless"
