"""Turns lines into events."""

import codecs
import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from pydantic import TypeAdapter, ValidationError

from eventbus._record.lines import LONGEST_LINE, Lines
from eventbus._record.long_lines import LONG_LINE, is_too_costly
from eventbus._support.warn import WarnOnce
from eventbus.events import AnyEvent, Event, RunStart

FORMAT = 1
_LINES_TO_TELL = 5
_MOST_PROBLEMS = 1000
_OPENING = b'{"kind":'
ROW_OPENINGS = (b'{"kind":"step","run":', b'{"kind":"log","run":')
"""How our writer begins the lines of steps and logs, by which readers take short cuts."""


class Heartbeat(NamedTuple):
    """A line that is no event, only a sign that its writer lives."""

    run: str
    time: float
    signal: str | None


class BadFile(ValueError):
    """The file is no event file, or not one that this version can read."""


Record: TypeAlias = Event | Heartbeat


def read_events(path: str | os.PathLike[str]) -> Iterator[Event]:
    """Yield every event of a file, in order, without loading it whole.

    A torn line, and a kind or field that this version does not know, is skipped with a warning.
    A file that is no event file, a newer format, or a line over 64 MiB raises a ValueError.
    """
    for records in read_chunks(path):
        yield from (each for each in records if not isinstance(each, Heartbeat))


def read_chunks(
    path: str | os.PathLike[str],
    on_progress: Callable[[int], object] = lambda count: None,
    *,
    quiet: bool = False,
    thin: Callable[[list[bytes]], list[bytes]] = list,
    most_lines: int = sys.maxsize,
) -> Iterator[list[Record]]:
    """`on_progress` is told how many more bytes of lines have been read. `thin` picks the lines to decode."""
    decoder = Decoder(os.fspath(path), quiet=quiet)
    with open(path, "rb") as file:
        for chunk in Lines().all_chunks(file):
            chunk, most_lines = chunk[:most_lines], most_lines - len(chunk)
            on_progress(sum(map(len, chunk)) + len(chunk))
            yield decoder.decode(thin(chunk), len(chunk))
            if most_lines <= 0:
                break
    decoder.check_recognised()


@cache
def _adapter() -> TypeAdapter[Event]:
    return TypeAdapter(AnyEvent)


class Decoder:
    """For the lines of one file, in order."""

    def __init__(self, name: str, *, quiet: bool = False, is_recognised: bool = False) -> None:
        self._name, self._quiet = name, quiet
        self._line_number = 0
        self._warn = WarnOnce()
        self._doubts: list[tuple[object, str]] | None = None if is_recognised else []
        """Warnings held back until a line shows that this is an event file."""

    @property
    def is_recognised(self) -> bool:
        """Whether a line has shown that this is an event file."""
        return self._doubts is None

    @property
    def _validate(self) -> Callable[[bytes | str], Any]:
        return _adapter().validator.validate_json

    def decode(self, lines: list[bytes], stand_for: int | None = None) -> list[Record]:
        """`stand_for` is the number of lines in the file, if some have been left out."""
        line_number = self._line_number + (len(lines) if stand_for is None else stand_for)
        records = self._decode_all(lines)
        self._line_number = line_number
        return records

    def _decode_all(self, lines: list[bytes]) -> list[Record]:
        if self._doubts is None and lines and len(lines[0]) <= LONG_LINE:  # only a first line spans chunks
            with contextlib.suppress(ValidationError):
                events: list[Record] = list(map(self._validate, lines))
                if RunStart not in set(map(type, events)):
                    return events
        return [record for line in lines if (record := self._decode_one(line)) is not None]

    def check_recognised(self, unfinished: bytes = b"") -> None:
        """Raise if the lines so far, or the start of the next, show that this is no event file."""
        if self._doubts or (self._doubts is not None and unfinished.lstrip()[:1] not in (b"", b"{")):
            raise BadFile(f"{self._name} is not an event file: it does not begin with events in JSON Lines")

    def _decode_one(self, line: bytes) -> Record | None:
        self._line_number += 1
        if len(line) > LONGEST_LINE:
            kind = "" if self._doubts is None else ", so this may not be an event file"
            raise BadFile(f"{self._name}, line {self._line_number}: it is over {LONGEST_LINE >> 20} MiB long{kind}")
        if len(line) > LONG_LINE and is_too_costly(line):
            self._skip(self._line_number, "a line that is no valid event")
            return None
        try:
            event: Event = self._validate(line)
        except ValidationError:
            return self._salvage(line) if line.strip() else None
        self._recognise()
        if type(event) is RunStart:
            self._check_format(event.format)
        return event

    def _salvage(self, line: bytes) -> Record | None:
        record = _parsed(line)
        if not isinstance(record, dict) or "kind" not in record:
            if record is None and line.startswith(_OPENING[: len(line)]) and len(line) > 2:
                self._recognise()
            self._skip(self._line_number, "a torn line" if record is None else "a line that is no event")
            return None
        if "run" in record:
            self._recognise()
        if record["kind"] == "run_start":
            self._check_format(record.get("format"))
        if record["kind"] == "heartbeat":
            time, signal = record.get("time"), record.get("signal")
            time = time if isinstance(time, int | float) and 0 <= time < 2.5e11 else 0.0
            return Heartbeat(str(record.get("run")), time, signal and str(signal)[:20])
        return self._from_record(record)

    def _from_record(self, record: dict[str, Any]) -> Event | None:
        try:
            event: Event = self._validate(json.dumps(record))
        except ValidationError as error:
            problems = (
                error.errors(include_input=False, include_url=False) if error.error_count() < _MOST_PROBLEMS else []
            )
        else:
            self._recognise()
            return event
        if not problems:
            self._skip(self._line_number, "a line that is no valid event")
        elif problems[0]["type"] == "union_tag_invalid":
            self._skip(str(record["kind"]), f"events of the unknown kind {record['kind']!r:.60}")
        elif all(problem["type"] == "extra_forbidden" for problem in problems):
            for problem in problems:
                self._skip(problem["loc"], f"the unknown field {problem['loc'][-1]!r:.60}")
                _remove(record, problem["loc"][1:])
            return self._from_record(record)
        else:
            field = "".join(f"{part!s:.60}: " for part in problems[0]["loc"][1:])
            self._skip(self._line_number, f"a line that is no valid event ({field}{problems[0]['msg']})")
        return None

    def _check_format(self, version: object) -> None:
        if isinstance(version, int) and version > FORMAT:
            raise BadFile(
                f"{self._name}, line {self._line_number}: this run has format {version}, "
                f"and this version of eventbus reads up to {FORMAT}; upgrade eventbus"
            )

    def _recognise(self) -> None:
        doubts, self._doubts = self._doubts or [], None
        for doubt in () if self._quiet else doubts:
            self._warn(*doubt)

    def _skip(self, key: object, what: str) -> None:
        text = f"{self._name}, line {self._line_number}: skipped {what}"
        if self._doubts is not None:
            self._doubts.append((key, text))
            if len(self._doubts) >= _LINES_TO_TELL:
                self.check_recognised()
        elif not self._quiet:
            self._warn(key, text)


def _parsed(line: bytes) -> Any:
    """Parse a line as JSON, also if it is in Windows-1252 or starts with a byte order mark."""
    for encoding in ("utf-8", "cp1252"):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(line.removeprefix(codecs.BOM_UTF8).decode(encoding))
    return None


def _remove(record: Any, path: tuple[int | str, ...]) -> None:
    for key in path[:-1]:
        record = record[key]
    del record[path[-1]]
