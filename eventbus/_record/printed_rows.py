"""Cuts what a program prints into rows to read numbers from. Unlike a log, that includes each state of a bar."""

import re
from typing import NamedTuple

from eventbus._record.printed import CONTROL

_LONGEST_ROW = 2000  # the time to search a row can grow faster than its length
_END = re.compile(r"(\r?\n|\r(?!\Z))")


class Row(NamedTuple):
    time: float
    text: str
    is_drawn_over: bool


class PrintedRows:
    def __init__(self) -> None:
        self._unended: dict[int, tuple[float, str]] = {}
        self._rows: list[Row] = []

    def add(self, stream: int, time: float, text: str) -> None:
        before, unended = self._unended.get(stream, (time, ""))
        *parts, rest = _END.split(unended + text)
        for row, end in zip(parts[::2], parts[1::2], strict=True):
            if row:  # a bar's state is ended only by the next, and has the time at which it was drawn
                self._rows.append(Row(before if row == unended else time, _plain(row), end == "\r"))
        self._unended[stream] = time, rest[: 2 * _LONGEST_ROW]

    def end(self) -> None:
        for stream, (time, _) in tuple(self._unended.items()):
            self.add(stream, time, "\n")

    def take(self) -> list[Row]:
        rows, self._rows = self._rows, []
        return rows


def _plain(row: str) -> str:
    return CONTROL.sub("", row[: 2 * _LONGEST_ROW])[:_LONGEST_ROW]
