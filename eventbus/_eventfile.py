"""The event file: UTF-8 JSON Lines, one event a line."""

import json
import os
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from eventbus._warn import WarnOnce
from eventbus.events import AnyEvent, Event


def encode(events: Iterable[Event]) -> bytes:
    lines = [
        event.__pydantic_serializer__.to_json(event, exclude=_NO_TOTALS if _lacks_totals(event) else None)
        for event in events
    ]
    return b"\n".join(lines) + b"\n" if lines else b""


_NO_TOTALS = {"totals"}


def _lacks_totals(event: Event) -> bool:
    return event.__dict__.get("totals", True) is None


def read_events(path: str | os.PathLike[str]) -> Iterator[Event]:
    """Yield every event of a file, in order, without loading it whole.

    A torn line, and a kind or field that this version does not know, is skipped with a warning.
    """
    decoder = Decoder(os.fspath(path))
    with open(path, "rb") as file:
        for line in file:
            event = decoder.decode(line)
            if event is not None:
                yield event


@cache
def _adapter() -> TypeAdapter[Event]:
    return TypeAdapter(AnyEvent)


class Decoder:
    """Turns one file's lines into events."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._line_number = 0
        self._validate = _adapter().validate_json
        self._warn = WarnOnce()

    def decode(self, line: bytes) -> Event | None:
        self._line_number += 1
        try:
            return self._validate(line)
        except ValidationError as error:
            return self._salvage(line, error) if line.strip() else None

    def _salvage(self, line: bytes, error: ValidationError) -> Event | None:
        problems = error.errors()
        first = problems[0]
        if first["type"] == "json_invalid":
            self._skip(self._line_number, "a torn line")
        elif first["type"] == "union_tag_invalid":
            kind = first["ctx"]["tag"]
            self._skip(kind, f"events of the unknown kind {kind!r}")
        elif all(problem["type"] == "extra_forbidden" for problem in problems):
            record = json.loads(line)
            for problem in problems:
                self._skip(problem["loc"], f"the unknown field {problem['loc'][-1]!r}")
                _remove(record, problem["loc"][1:])
            return self._validate(json.dumps(record))
        else:
            field = "".join(f"{part}: " for part in first["loc"][1:])
            self._skip(self._line_number, f"a line that is no valid event ({field}{first['msg']})")
        return None

    def _skip(self, key: object, what: str) -> None:
        self._warn(key, f"{self._name}, line {self._line_number}: skipped {what}")


def _remove(record: Any, path: tuple[int | str, ...]) -> None:
    for key in path[:-1]:
        record = record[key]
    del record[path[-1]]
