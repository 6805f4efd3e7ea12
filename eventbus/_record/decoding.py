"""Turns lines into events."""

import contextlib
import gzip
import json
import os
import zlib
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import IO, Any, NamedTuple, TypeAlias, cast

from pydantic import ValidationError

from eventbus._record.lines import LONGEST_LINE, read_chunks
from eventbus._record.long_lines import LONG_LINE, is_too_costly
from eventbus._record.row_lines import blocks_of, is_plain_row
from eventbus._record.summaries import adapter_for
from eventbus._state.rows import Item, block_of, unpacked
from eventbus._support.fields import END_OF_TIME
from eventbus._support.warn import WarnOnce
from eventbus.events import AnyEvent, Event, Log, RunStart, Step

FORMAT = 1
_LINES_TO_TELL = 5
_MOST_PROBLEMS = 1000
_OPENING = b'{"kind":'


class Heartbeat(NamedTuple):
    """A line that is no event, only a sign that its writer lives."""

    run: str
    time: float
    signal: str | None


class BadFile(ValueError):
    """The file is no event file, or not one that this version can read."""


Record: TypeAlias = Item | Heartbeat


def read_events(path: str | os.PathLike[str]) -> Iterator[Event]:
    """Yield every event of a file, in order, without loading it whole.

    A torn line, and a kind or field that this version does not know, is skipped with a warning.
    A file that is no event file, another encoding, a newer format, or a line over 64 MiB raises a ValueError.
    """
    decoder = Decoder(os.fspath(path), WarnOnce())
    with open_event_file(path) as file:
        for chunk in read_chunks(file, is_complete=True):
            records = decoder.decode(chunk.lines, chunk.begin.line)
            yield from unpacked(each for each in records if not isinstance(each, Heartbeat))
    decoder.check_recognised()


def is_compressed(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).endswith(".gz")


@contextlib.contextmanager
def open_event_file(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    try:
        with gzip.open(path) if is_compressed(path) else open(path, "rb") as file:
            yield cast(IO[bytes], file)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadFile(f"{os.fspath(path)} cannot be unpacked: {error}") from None


class Decoder:
    """For the lines of one file, in order."""

    def __init__(self, name: str, warn: Callable[[object, str], None], *, is_recognised: bool = False) -> None:
        self._name, self._warn = name, warn
        self._line_number = 0
        self._doubts: list[tuple[object, str]] | None = None if is_recognised else []
        """Warnings held back until a line shows that this is an event file."""

    @property
    def _validate(self) -> Callable[[bytes | str], Any]:
        return adapter_for(AnyEvent).validator.validate_json

    def decode(self, lines: list[bytes], lines_before: int) -> list[Record]:
        """Steps and logs come as blocks. A line that the caller does not want can be left blank."""
        records: list[Record] = []
        wanted = [at for at, line in enumerate(lines) if line]
        for is_row, group in groupby(wanted, lambda at: is_plain_row(lines[at])):
            places = list(group)
            if is_row and (blocks := blocks_of([lines[at] for at in places], self._validate)):
                self._recognise()
                records += blocks
                continue
            for at in places:
                self._line_number = lines_before + at + 1
                record = self._decode_one(lines[at])
                if type(record) is Step or type(record) is Log:
                    records.append(block_of([record]))
                elif record is not None:
                    records.append(record)
        return records

    def check_recognised(self) -> None:
        """Raise if the lines so far show that this is no event file."""
        if self._doubts:
            raise BadFile(f"{self._name} is not an event file: it does not begin with events in UTF-8 JSON Lines")

    def _decode_one(self, line: bytes) -> Record | None:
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
        try:
            record = json.loads(line.decode("utf-8-sig", "surrogateescape"))
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict) or "kind" not in record:
            if record is None and line.startswith(_OPENING[: len(line)]) and len(line) > 2:
                self._recognise()
            self._skip(self._line_number, "a torn line" if record is None else "a line that is no event")
            return None
        try:
            line.decode()
        except UnicodeDecodeError:  # to skip it would lose a start, or every step with such a name
            raise BadFile(f"{self._name}, line {self._line_number}: this is not UTF-8; save it as UTF-8") from None
        if "run" in record:
            self._recognise()
        if record["kind"] == "run_start":
            self._check_format(record.get("format"))
        if record["kind"] == "heartbeat":
            time, signal = record.get("time"), record.get("signal")
            time = time if isinstance(time, int | float) and 0 <= time < END_OF_TIME else 0.0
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
        for doubt in doubts:
            self._warn(*doubt)

    def _skip(self, key: object, what: str) -> None:
        text = f"{self._name}, line {self._line_number}: skipped {what}"
        if self._doubts is not None:
            self._doubts.append((key, text))
            if len(self._doubts) >= _LINES_TO_TELL:
                self.check_recognised()
        else:
            self._warn(key, text)


def _remove(record: Any, path: tuple[int | str, ...]) -> None:
    for key in path[:-1]:
        record = record[key]
    del record[path[-1]]
