"""Turns lines into events."""

import codecs
import contextlib
import json
import os
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from eventbus._recording.lines import LONGEST_LINE, Lines
from eventbus._support.warn import WarnOnce
from eventbus.events import AnyEvent, Event, RunStart

FORMAT = 1
_LINES_TO_TELL = 5
_OPENING = b'{"kind":'


def read_events(path: str | os.PathLike[str]) -> Iterator[Event]:
    """Yield every event of a file, in order, without loading it whole.

    A torn line, and a kind or field that this version does not know, is skipped with a warning.
    A file that is no event file, a newer format, or a line over 64 MiB raises a ValueError.
    """
    for events in read_chunks(path):
        yield from events


def read_chunks(
    path: str | os.PathLike[str], on_progress: Callable[[int], object] | None = None, *, quiet: bool = False
) -> Iterator[list[Event]]:
    """`on_progress` is told how many more bytes of lines have been read."""
    decoder = Decoder(os.fspath(path), quiet=quiet)
    with open(path, "rb") as file:
        lines = Lines()
        for chunk in lines.chunks(file):
            if on_progress is not None:
                on_progress(sum(map(len, chunk)) + len(chunk))
            yield decoder.decode(chunk)
        yield decoder.decode(lines.rest())
    decoder.check_recognised()


@cache
def _adapter() -> TypeAdapter[Event]:
    return TypeAdapter(AnyEvent)


class Decoder:
    """For one file, from its first line."""

    def __init__(self, name: str, *, quiet: bool = False) -> None:
        self.heartbeats: set[str] = set()
        """The runs that have had one."""
        self._name, self._quiet = name, quiet
        self._line_number = 0
        self._validate = _adapter().validator.validate_json
        self._warn = WarnOnce()
        self._doubts: list[tuple[object, str]] | None = []
        """Warnings held back until a line shows that this is an event file."""

    def decode(self, lines: list[bytes]) -> list[Event]:
        if self._doubts is None and lines and len(lines[0]) <= LONGEST_LINE:  # only a first line spans chunks
            with contextlib.suppress(ValidationError):
                events: list[Event] = list(map(self._validate, lines))
                if RunStart not in set(map(type, events)):
                    self._line_number += len(lines)
                    return events
        return [event for line in lines if (event := self._decode_one(line)) is not None]

    def check_recognised(self, unfinished: bytes = b"") -> None:
        """Raise if the lines so far, or the start of the next, show that this is no event file."""
        if self._doubts or (self._doubts is not None and unfinished.lstrip()[:1] not in (b"", b"{")):
            raise ValueError(f"{self._name} is not an event file: it does not begin with events in JSON Lines")

    def _decode_one(self, line: bytes) -> Event | None:
        self._line_number += 1
        if len(line) > LONGEST_LINE:
            kind = "" if self._doubts is None else ", so this may not be an event file"
            raise ValueError(f"{self._name}, line {self._line_number}: it is over {LONGEST_LINE >> 20} MiB long{kind}")
        try:
            event: Event = self._validate(line)
        except ValidationError:
            return self._salvage(line) if line.strip() else None
        self._recognise()
        if type(event) is RunStart:
            self._check_format(event.format)
        return event

    def _salvage(self, line: bytes) -> Event | None:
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
            self.heartbeats.add(str(record.get("run")))
            return None
        return self._from_record(record)

    def _from_record(self, record: dict[str, Any]) -> Event | None:
        try:
            event: Event = self._validate(json.dumps(record))
        except ValidationError as error:
            problems = error.errors()
        else:
            self._recognise()
            return event
        if problems[0]["type"] == "union_tag_invalid":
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
            raise ValueError(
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
    """Also of a line that was saved in Windows' own code page, or that starts a file joined to this one."""
    for encoding in ("utf-8", "cp1252"):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(line.removeprefix(codecs.BOM_UTF8).decode(encoding))
    return None


def _remove(record: Any, path: tuple[int | str, ...]) -> None:
    for key in path[:-1]:
        record = record[key]
    del record[path[-1]]
