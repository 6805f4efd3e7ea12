"""Hides what earlier attempts recorded after the step that a run resumes from.

TensorBoard has a mark for this, but its default loader ignores it. So each such record gets its summary moved to a
field that no loader knows. That changes one byte and the checksum: the values stay in the file, and a TensorBoard
that is reading it keeps its place.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from eventbus.sinks.tensorboard import records

_WINDOW = 2**16
_REMARKS = ("status", "alerts", "messages")


class Remark(NamedTuple):
    """A text that is still true of the run, though its step has been repeated."""

    tag: str
    step: int
    text: str


def hide_after(paths: list[Path], step: int) -> list[Remark]:
    """`paths` are the run's files in one folder, oldest first. Only what follows the step is read."""
    remarks: list[Remark] = []
    for path in reversed(paths):
        with contextlib.suppress(OSError), path.open("r+b") as file:
            for offset, data, located in _windows_from_the_end(file):
                changed, found = bytearray(data), list[Remark]()
                for at, end, event in located:
                    if event.step > step and any(not value.tag.startswith("_") for value in event.summary.value):
                        changed[at:end] = records.hidden(data[at:end], event)
                        found += _remarks_in(event)
                remarks[:0] = found
                if changed != data:
                    file.seek(offset)
                    file.write(changed)
                if any(each <= step for each in _steps_of_points(located)) and located[0][2].step <= step:
                    return remarks
    return remarks


def last_step(paths: list[Path]) -> int:
    """How far the curves in these files go."""
    for path in reversed(paths):
        with contextlib.suppress(OSError), path.open("rb") as file:
            for _, _, located in _windows_from_the_end(file):
                if steps := _steps_of_points(located):
                    return max(steps)
    return 0


def _windows_from_the_end(file: BinaryIO) -> Iterator[tuple[int, bytes, list[tuple[int, int, Any]]]]:
    """Each one's offset, bytes and records. It ends where the first whole record of the one before began."""
    end, length = file.seek(0, os.SEEK_END), _WINDOW
    while end > 0:
        start = file.seek(max(0, end - length))
        data = file.read(end - start)
        located = list(records.located_events(data))
        if not located and start:  # one record is larger than the window
            length *= 2
            continue
        yield start, data, located
        if not start:
            return
        end, length = start + located[0][0], _WINDOW


def _steps_of_points(located: list[tuple[int, int, Any]]) -> list[int]:
    return [event.step for _, _, event in located if any(each.HasField("simple_value") for each in event.summary.value)]


def _remarks_in(event: Any) -> Iterator[Remark]:
    for value in event.summary.value:
        if value.tag in _REMARKS and value.tensor.string_val:
            lines = value.tensor.string_val[0].decode(errors="replace").split("\n")
            yield Remark(value.tag, event.step, "\n".join(line.removeprefix("    ") for line in lines))
