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
from eventbus.sinks.tensorboard.traces import FILES

_WINDOW = 2**20
_REMARKS = ("status", "alerts", "messages")


class Remark(NamedTuple):
    """A text that is still true of the run, though its step has been repeated."""

    tag: str
    step: int
    text: str


def hide_after(folder: Path, step: int, spared: Path) -> list[Remark]:
    remarks: list[Remark] = []
    for path in sorted(set(folder.glob(FILES)) - {spared}):
        with contextlib.suppress(OSError), path.open("r+b") as file:
            before = os.fstat(file.fileno())
            found: dict[int, Remark] = {}
            for offset, data in _windows_from_the_end(file, before.st_size):
                reaches_the_step, changed = False, bytearray(data)
                for at, end, event in records.located_events(data):
                    if event.step <= step:
                        reaches_the_step |= any(value.HasField("simple_value") for value in event.summary.value)
                    elif any(not value.tag.startswith("_") for value in event.summary.value):
                        changed[at:end] = records.hidden(data[at:end], event)
                        found.update((offset + at, each) for each in _remarks_in(event))
                if changed != data:
                    file.seek(offset)
                    file.write(changed)
                if reaches_the_step and not _begins_after(data, step):
                    break
            file.flush()
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # it is the attempt's last sign of life
            remarks += (found[at] for at in sorted(found))
    return remarks


def _windows_from_the_end(file: BinaryIO, size: int) -> Iterator[tuple[int, bytes]]:
    """Each ends where the first whole record of the one before began."""
    end, length = size, _WINDOW
    while end > 0:
        start = file.seek(max(0, end - length))
        data = file.read(end - start)
        first = next((at for at, _, _ in records.located_events(data)), None)
        if first is None and start:  # one record is larger than the window
            length *= 2
            continue
        yield start, data
        end, length = start and start + (first or 0), _WINDOW


def _begins_after(data: bytes, step: int) -> bool:
    return next((event.step > step for event in records.events_in(data)), False)


def _remarks_in(event: Any) -> Iterator[Remark]:
    for value in event.summary.value:
        if value.tag in _REMARKS and value.tensor.string_val:
            lines = value.tensor.string_val[0].decode(errors="replace").split("\n")
            yield Remark(value.tag, event.step, "\n".join(line.removeprefix("    ") for line in lines))
