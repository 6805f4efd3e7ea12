"""Finds the attempts in a file, reading as little of it as that takes."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise
from operator import attrgetter

from eventbus import events as ev
from eventbus._record.reading import ROW_OPENINGS, Heartbeat, Record, read_chunks
from eventbus._state.attempts import Attempt

_STEP_OPENINGS = (*ROW_OPENINGS, b'{"kind":"eval_step","run":')


def without_middles(lines: list[bytes]) -> list[bytes]:
    """Of each stretch of steps, only each attempt's first and last line. The others add nothing to its outline."""
    kept: list[bytes] = []
    first: dict[bytes, int] = {}
    last: dict[bytes, int] = {}
    for at, line in enumerate([*lines, b""]):
        if line.startswith(_STEP_OPENINGS) and line.endswith(b"}") and (end := line.find(b',"time"')) > 0:
            last[line[:end]] = at
            if len(last) > len(first):
                first[line[:end]] = at
        else:
            kept += [*(lines[each] for each in sorted({*first.values(), *last.values()})), line]
            first, last = {}, {}
    return kept[:-1]


class _Cursor:
    """Knows which attempt each record belongs to. A program that emits its own events may use one id for several."""

    def __init__(self, begin: Callable[[ev.Event], Attempt]) -> None:
        self._begin = begin
        self._current: dict[str, Attempt] = {}

    def stretches(self, records: Iterable[Record]) -> Iterator[tuple[Attempt, list[Record]]]:
        for run, group in groupby(records, attrgetter("run")):
            stretch = list(group)
            starts = [at for at, each in enumerate(stretch) if type(each) is ev.RunStart]
            for begin, end in pairwise(sorted({0, *starts, len(stretch)})):
                while begin < end and not self._advance(stretch[begin]):
                    begin += 1
                if begin < end:
                    yield self._current[run], stretch[begin:end]

    def _advance(self, record: Record) -> bool:
        """Returns whether the record counts. A writer repeats its start when its file has been removed."""
        attempt = self._current.get(record.run)
        if isinstance(record, Heartbeat):
            return attempt is not None
        if attempt is None or (type(record) is ev.RunStart and (record.run, record.time) != attempt.key):
            self._current[record.run] = self._begin(record)
            return True
        return type(record) is not ev.RunStart


class Outline:
    """Takes a file's records in order, with or without the middles, and keeps its attempts up to date."""

    def __init__(self, source: object) -> None:
        self.attempts: list[Attempt] = []
        self._source, self._position = source, 0
        self._unmet: dict[str, deque[Attempt]] = {}
        self._cursor, self._second_cursor = _Cursor(self._begin), _Cursor(self._meet_again)

    def _begin(self, first: ev.Event) -> Attempt:
        self._position += 1
        self.attempts.append(attempt := Attempt.beginning_with(first, self._source, self._position))
        self._unmet.setdefault(first.run, deque()).append(attempt)
        return attempt

    def take(self, records: Iterable[Record]) -> set[Attempt]:
        """Returns the attempts that gave a sign of life."""
        return {attempt for attempt, _ in self.sort(records)}

    def sort(self, records: Iterable[Record]) -> Iterator[tuple[Attempt, list[Record]]]:
        """Take records, and give them back by attempt."""
        for attempt, stretch in self._cursor.stretches(records):
            self._position += 1
            for record in stretch:
                if isinstance(record, Heartbeat):
                    attempt.note_heartbeat(record.time, record.signal, self._position)
                else:
                    attempt.note(record, self._position)
            yield attempt, stretch

    def sorted_out(self, records: Iterable[Record]) -> Iterator[tuple[Attempt, list[ev.Event]]]:
        """For a second pass over records that have been taken: the events, by attempt."""
        for attempt, stretch in self._second_cursor.stretches(records):
            if events := [each for each in stretch if type(each) is not Heartbeat]:
                yield attempt, events  # type: ignore[misc]

    def _meet_again(self, first: ev.Event) -> Attempt:
        unmet = self._unmet.get(first.run)
        if not unmet:  # the file has been replaced between the passes
            self._begin(first)
        return self._unmet[first.run].popleft()


def outline_of(path: str | os.PathLike[str]) -> list[Attempt]:
    outline = Outline(os.fspath(path))
    for records in read_chunks(path, quiet=True, thin=without_middles):
        outline.take(records)
    return outline.attempts
