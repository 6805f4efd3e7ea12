"""Filters and sorts runs by the keys of `read_runs`."""

import contextlib
import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from eventbus._browse.entry import Entry
from eventbus._support.text import suggest
from eventbus._view.ranking import matches

_CONDITION = re.compile(r"(.+?)\s*(<=|>=|!=|==|=|<|>)\s*(.*)", re.DOTALL)
_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def value_of(entry: Entry, key: str, default: Any = None) -> Any:
    """A setting needs no `config/` in front of it, and a metric alone means its last value."""
    row = entry.row
    return next((row[each] for each in _spellings(key) if each in row), default)


def _spellings(key: str) -> tuple[str, ...]:
    return key, f"config/{key}", f"last/{key}"


def check_keys(entries: Sequence[Entry], keys: Sequence[str]) -> None:
    """A misspelt key would otherwise give an empty list, or the usual order, and no hint."""
    known = {name for entry in entries for name in entry.row} if keys else set()
    for key in keys:
        if known and known.isdisjoint(_spellings(key)):
            short = sorted(name.removeprefix("config/").removeprefix("last/") for name in known)
            raise ValueError(f"no run has a setting, metric or column named {key!r}.{suggest(key, short)}")


class Condition(NamedTuple):
    key: str
    relation: str
    wanted: str

    @classmethod
    def parse(cls, text: str) -> "Condition":
        if (match := _CONDITION.fullmatch(text)) is None:
            raise ValueError(f"a condition looks like lr=0.001, optimizer!=sgd or 'val/loss<0.3', not {text!r}")
        found = cls(*match.groups())
        if found.relation in _ORDERINGS and _number(found.wanted) is None:
            raise ValueError(f"{found.relation} needs a number after it, not {found.wanted!r}")
        return found

    def holds_for(self, entry: Entry) -> bool:
        value = value_of(entry, self.key)
        number, wanted = _number(value), _number(self.wanted)
        if self.relation in _ORDERINGS:
            return number is not None and _ORDERINGS[self.relation](number, wanted)
        if number is not None and wanted is not None:
            return (number == wanted) != (self.relation == "!=")
        text, pattern = str(value), self.wanted
        if value is None or isinstance(value, bool):
            text, pattern = text.lower(), pattern.lower().replace("null", "none")
        return matches(text, pattern) != (self.relation == "!=")


def order_of(values: Sequence[Any], *, reverse: bool) -> list[int]:
    """The values' places, from the lowest. Those that are None or NaN come last either way."""
    lacking = [at for at, value in enumerate(values) if value is None or value != value]

    def place(at: int) -> tuple[float, str]:
        number = _number(values[at])
        return (math.inf, str(values[at])) if number is None else (number, "")

    return sorted(sorted(set(range(len(values))) - set(lacking)), key=place, reverse=reverse) + lacking


def _number(value: object) -> float | None:
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with contextlib.suppress(ValueError, OverflowError):
            return None if math.isnan(float(value)) else float(value)
    return None
