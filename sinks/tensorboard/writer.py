"""One TensorBoard event file, written from tensorboardX's message types.

Its `SummaryWriter` is not used: that blocks for ever after a failed write, loses points on
`flush`, and rewrites tags so that `acc@5` and `acc#5` collide.
"""

import struct
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from crc32c import crc32c
from tensorboardX.proto.event_pb2 import Event, SessionLog

from eventbus._recording.files import AppendFile
from eventbus.sinks.tensorboard.folders import new_file

_MOST_TEMPLATES = 64
_pack_checksum = struct.Struct("<I").pack


class EventWriter:
    """Gathers records, and writes them in one go on `flush`."""

    def __init__(self, folder: Path, time: float, first_step: int | None, *, trains: bool) -> None:
        """`first_step` makes TensorBoard forget what earlier files hold from that step on."""
        self._file = AppendFile(new_file(folder, trains=trains), whole_lines=False)
        self._templates: dict[tuple[str, ...], tuple[Any, list[Any]]] = {}
        self._records = [_record(Event(wall_time=time, file_version="brain.Event:2"))]
        if first_step is not None:
            restart = SessionLog(status=SessionLog.START)
            self._records.append(_record(Event(wall_time=time, step=first_step, session_log=restart)))
        self._file.header = self._unwritten_header = b"".join(self._records)
        self._records = []

    def scalars(self, prefix: str, metrics: Mapping[str, float], step: int, time: float) -> None:
        if not metrics:
            return
        # Filling in a message that is kept costs a fraction of building one.
        event, slots = self._templates.get((prefix, *metrics)) or self._new_template(prefix, metrics)
        event.step, event.wall_time = step, time
        for slot, value in zip(slots, metrics.values(), strict=False):
            slot.simple_value = value
        self._records.append(_record(event))

    def summary(self, value: Any, step: int, time: float) -> None:
        event = Event(wall_time=time, step=step)
        event.summary.value.append(value)
        self._records.append(_record(event))

    def _new_template(self, prefix: str, metrics: Mapping[str, float]) -> tuple[Any, list[Any]]:
        if len(self._templates) >= _MOST_TEMPLATES:
            self._templates.clear()
        event = Event()
        template = event, [event.summary.value.add(tag=prefix + name) for name in metrics]
        self._templates[(prefix, *metrics)] = template
        return template

    def flush(self) -> None:
        data, self._records = self._unwritten_header + b"".join(self._records), []
        if data:
            self._file.append(data)
            self._unwritten_header = b""

    def close(self) -> None:
        self._file.close()


def _record(event: Any) -> bytes:
    """TFRecord framing: the length, the data, and a checksum after each."""
    data: bytes = event.SerializeToString()
    return _length_field(len(data)) + data + _checksum(data)


@lru_cache(maxsize=256)
def _length_field(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + _checksum(packed)


def _checksum(data: bytes) -> bytes:
    crc = crc32c(data)
    return _pack_checksum(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
