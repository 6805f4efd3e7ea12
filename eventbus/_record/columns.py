"""Reads stretches of step lines as columns of numbers, several times faster than as events."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from eventbus import events as ev
from eventbus._record.long_lines import LONG_LINE
from eventbus._record.reading import ROW_OPENINGS, Decoder, Record
from eventbus._state.rows import Column

_FEWEST_WORTH_IT = 4


class Columns(NamedTuple):
    """Consecutive steps and logs of one attempt."""

    ends: list[ev.Event]
    """The first and last of them as events with no metrics, which is all that an outline needs."""
    metrics: dict[str, Column]
    steps: list[int]
    """The step numbers of the `Step` rows only. `times` has their times."""
    times: list[float]


def decode_quickly(lines: list[bytes], decoder: Decoder) -> Iterator[list[Record] | Columns]:
    """Whatever is unusual in any way goes through the decoder, which checks it and says what is wrong."""
    for is_row, group in groupby(lines, _is_plain_row):
        stretch = list(group)
        if is_row and len(stretch) >= _FEWEST_WORTH_IT and decoder.is_recognised and (found := _parsed(stretch)):
            decoder.decode([], len(stretch))
            yield from found
        else:
            yield decoder.decode(stretch)


def without_rows_of_others(lines: list[bytes], runs: Collection[str]) -> list[bytes]:
    own = tuple(opening + to_json(run) for opening in ROW_OPENINGS for run in runs)
    return [line for line in lines if line.startswith(own) or not line.startswith(ROW_OPENINGS)]


def _is_plain_row(line: bytes) -> bool:
    return line.startswith(ROW_OPENINGS) and b'"totals"' not in line and len(line) < LONG_LINE


def _parsed(lines: list[bytes]) -> list[Columns] | None:
    try:
        rows = from_json(b"[%b]" % b",".join(lines))
        found = [columns_of(list(group)) for _, group in groupby(rows, itemgetter("run"))]
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        return None
    return found if len(rows) == len(lines) else None


def columns_of(rows: Sequence[Mapping[str, Any]]) -> Columns:
    """Each row has the fields of a `Step` or `Log`."""
    steps, metrics = list(map(itemgetter("step"), rows)), list(map(itemgetter("metrics"), rows))
    if set(map(type, steps)) != {int} or not 0 <= min(steps) <= max(steps) < 2**62:
        raise ValueError("a step is a whole number from 0 up")
    updates = rows if set(map(itemgetter("kind"), rows)) == {"step"} else [row for row in rows if row["kind"] == "step"]
    ends = [_without_metrics(row) for row in (rows[0], *updates[-1:], rows[-1])]
    update_steps = steps if updates is rows else list(map(itemgetter("step"), updates))
    return Columns(ends, _by_name(steps, metrics), update_steps, list(map(float, map(itemgetter("time"), updates))))


def _without_metrics(row: Mapping[str, Any]) -> ev.Event:
    kind = ev.Step if row["kind"] == "step" else ev.Log
    return kind(run=row["run"], time=row["time"], step=row["step"], epoch=row.get("epoch"), metrics={})


def _by_name(steps: list[int], metrics: list[dict[str, Any]]) -> dict[str, Column]:
    """`float` also reads the texts that stand for NaN and the infinities."""
    if len(set(map(tuple, metrics))) == 1:
        columns = zip(*map(dict.values, metrics), strict=True)
        return {name: (steps, list(map(float, values))) for name, values in zip(metrics[0], columns, strict=True)}
    found: dict[str, Column] = {}
    for step, values in zip(steps, metrics, strict=True):
        for name, value in values.items():
            column = found.get(name) or found.setdefault(name, ([], []))
            column[0].append(step)
            column[1].append(float(value))
    return found
