"""Reads which attempt wrote a file, and how far it got, from the file's two ends."""

import contextlib
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from eventbus import events as ev
from eventbus.extending import Trace
from eventbus.sinks.tensorboard import summaries
from eventbus.sinks.tensorboard.records import events_in

FILES = "events.out.tfevents.*"
_MOST_OPENING_RECORDS = 200
_SHORTEST_TAIL, _LONGEST_TAIL = 2**13, 2**21


def trace_of(file: Path, name: str) -> Trace | None:
    """`name` is assumed for a file that does not say whose it is, as those of version 0.1 do not."""
    with contextlib.suppress(OSError, ValueError), file.open("rb") as stream:
        start = _start_in(stream, file, name)
        closing = _closing_events(stream)
        step = max([start.step, *(event.step for event in closing if not event.HasField("session_log"))])
        status = next(
            filter(None, (summaries.status_in(value) for event in reversed(closing) for value in event.summary.value)),
            None,
        )
        time = os.fstat(stream.fileno()).st_mtime if status is None else closing[-1].wall_time
        return Trace(file.parent, start, step, time, status if start.task == "train" else "finished")
    return None


def _start_in(stream: BinaryIO, file: Path, name: str) -> ev.RunStart:
    task = "evaluate" if file.suffix == ".eval" else "train"
    fields: dict[str, Any] = {"run": file.name, "name": name, "task": task, "time": 0.0}
    recorded = None
    for event in _opening_events(stream):
        if event.HasField("file_version"):
            fields["time"] = event.wall_time
        elif event.HasField("session_log") and task == "train":
            fields["step"] = max(0, event.step - 1)
        for value in event.summary.value:
            if value.tag == summaries.START_TAG:
                recorded = value.tensor.string_val[0]
            elif (settings := summaries.settings_in(value)) is not None:
                fields["config"] = settings
    return ev.RunStart(**fields) if recorded is None else ev.RunStart.model_validate_json(recorded)


def _opening_events(stream: BinaryIO) -> Iterator[Any]:
    """Up to the settings, which are written at the first step."""
    for _ in range(_MOST_OPENING_RECORDS):
        head = stream.read(12)
        if len(head) < 12 or (length := struct.unpack_from("<Q", head)[0]) > 2**26:
            return
        for event in events_in(head + stream.read(length + 4)):
            yield event
            if any(summaries.settings_in(value) is not None for value in event.summary.value):
                return


def _closing_events(stream: BinaryIO) -> list[Any]:
    size, tail = stream.seek(0, os.SEEK_END), _SHORTEST_TAIL
    while True:
        stream.seek(max(0, size - tail))
        events = list(events_in(stream.read(tail)))
        if len(events) >= 3 or tail >= min(size, _LONGEST_TAIL):
            return events
        tail *= 4
