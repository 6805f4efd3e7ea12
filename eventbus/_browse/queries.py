"""Filters and sorts runs by the keys of `read_runs`. The page's filter.js takes the same conditions."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from eventbus._browse.entry import Entry
from eventbus._browse.settings import number_in
from eventbus._support.text import suggest
from eventbus._view.ranking import matches

_CONDITION = re.compile(r"(.+?)\s*(<=|>=|!=|==|=|<|>)\s*(.*)", re.DOTALL)
_ANOTHER_CONDITION = re.compile(r"^[<>=]|,\s*[\w./-]+\s*(!=|[<>=])")
_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_TAGS = ("tag", "tags")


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
        if known and key not in _TAGS and known.isdisjoint(_spellings(key)):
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
        if found.relation in _ORDERINGS and number_in(found.wanted) is None:
            raise ValueError(f"{found.relation} needs a number after it, not {found.wanted!r}")
        if _ANOTHER_CONDITION.search(found.wanted):
            raise ValueError(f"{text!r} has a second =, < or >; give one condition at a time, such as lr>=0.1")
        return found

    def holds_for(self, entry: Entry) -> bool:
        if self.relation in _ORDERINGS:
            number = number_in(value_of(entry, self.key))
            return number is not None and _ORDERINGS[self.relation](number, number_in(self.wanted))
        values = [value_of(entry, self.key)]
        if self.key in _TAGS and f"config/{self.key}" not in entry.row:
            values += entry.run.tags
        if self.key == "id":
            values.append(entry.run.short_id)
        choices = [self.wanted, *(each.strip() for each in self.wanted.split(","))]
        return any(_is_like(value, wanted) for value in values for wanted in choices) != (self.relation == "!=")


def _is_like(value: object, wanted: str) -> bool:
    number, wanted_number = number_in(value), number_in(wanted)
    if number is not None and wanted_number is not None:
        return number == wanted_number or str(value) == wanted
    if value is None or isinstance(value, bool):
        return matches(str(value).lower(), wanted.lower().replace("null", "none"))
    return matches(str(value), wanted)


def order_of(values: Sequence[Any], *, reverse: bool) -> list[int]:
    """The values' places, from the lowest. Those that are None or NaN come last either way."""
    lacking = [at for at, value in enumerate(values) if value is None or value != value]

    def place(at: int) -> tuple[float, str]:
        number = number_in(values[at])
        return (math.inf, str(values[at])) if number is None else (number, "")

    return sorted(sorted(set(range(len(values))) - set(lacking)), key=place, reverse=reverse) + lacking
