"""Checks the arguments that the calls on a run share."""

import dataclasses
import operator
import os
import sys
from collections.abc import Mapping
from typing import Any

from eventbus.extending import RunOptions, Sinks

_OPTIONS = [field.name for field in dataclasses.fields(RunOptions)]


def options_among(arguments: Mapping[str, Any]) -> RunOptions:
    """Build the run's options from a function's arguments, ignoring the arguments that are not options."""
    return RunOptions(**{name: arguments[name] for name in _OPTIONS if name in arguments})


def merged(metrics: Mapping[str, Any] | None, named: dict[str, Any]) -> Mapping[str, Any]:
    if "weight" in named:
        raise TypeError('this call takes no weight; for a metric of that name, pass {"weight": value}')
    if metrics is None:
        return named
    if type(metrics) is not dict and not isinstance(metrics, Mapping):
        raise TypeError(f"metrics need names, as in loss=value or a mapping; got {type(metrics).__name__}")
    return {**metrics, **named} if named else metrics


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


def default_sinks() -> Sinks:
    """The sinks of an adapter that is switched on by name, as with `report_to`.

    That is "auto", unless EVENTBUS_SINKS is set. Then the list is empty, as the variable's sinks are always added.
    """
    return [] if os.environ.get("EVENTBUS_SINKS") else None
