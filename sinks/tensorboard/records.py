"""TensorBoard's file format: each record is a length, the data, and a checksum after each.

tensorboardX's `SummaryWriter` is not used: that blocks for ever after a failed write, loses points on
`flush`, and rewrites tags so that `acc@5` and `acc#5` collide.
"""

import math
import struct
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from crc32c import crc32c

from eventbus._view import board_messages as messages
from eventbus._view.board_format import FOOT, HEAD, MASK, checksum, head_for
from eventbus.extending import Rows, Table

_SUMMARY, _UNKNOWN = b"\x2a", b"\x7a"  # the keys of the fields 5 and 15 of an event


def record(**fields: Any) -> bytes:
    data: bytes = messages.event.Event(**fields).SerializeToString()
    return head_for(len(data)) + data + checksum(data)


def summary_record(value: Any, step: int, time: float) -> bytes:
    return record(wall_time=time, step=step, summary=messages.summary.Summary(value=[value]))


def scalars_record(metrics: Mapping[str, float], step: int, time: float) -> bytes:
    values = [messages.summary.Summary.Value(tag=tag, simple_value=value) for tag, value in metrics.items()]
    return record(wall_time=time, step=step, summary=messages.summary.Summary(value=values)) if values else b""


def row_records(rows: Rows, tags_of: Callable[[tuple[str, ...]], tuple[str, ...]]) -> bytes:
    """One record a row. Rows with the same names differ only in a few bytes, so NumPy fills in copies of one."""
    tables = [table for table in rows.tables() if table.names]
    if len(tables) == 1:
        return bytes(_filled(tags_of(tables[0].names), tables[0]).data)
    records = [b""] * len(rows)
    for table in tables:
        for position, each in zip(table.positions, _filled(tags_of(table.names), table), strict=True):
            records[position] = each.tobytes()
    return b"".join(records)


def _filled(tags: tuple[str, ...], table: Table) -> Any:
    cells = np.frombuffer(table.data, "f8").reshape(len(table.positions), -1)
    # A step takes a byte for every 7 bits. Protobuf lets the smaller ones be padded to the same width.
    width = max(1, math.ceil(max(table.steps).bit_length() / 7))
    template, value_places = _template(tags, width)
    block = template.repeat(len(cells), axis=0)
    block[:, HEAD + 1 : HEAD + 9] = cells[:, :1].astype("<f8").view("u1")
    digits = (cells.view("i8")[:, 1:2] >> np.arange(0, 7 * width, 7)) & 127
    block[:, HEAD + 10 : HEAD + 10 + width] |= digits.astype("u1")
    with np.errstate(over="ignore", invalid="ignore"):
        block[:, value_places] = cells[:, 2:].astype("<f4", order="C").view("u1")
    data = np.ascontiguousarray(block[:, HEAD:-FOOT])
    sums = np.fromiter(map(crc32c, data.view(f"V{data.shape[1]}").ravel().tolist()), "u4", len(data))
    block[:, -FOOT:] = ((sums >> 15 | sums << 17) + np.uint32(MASK)).astype("<u4")[:, None].view("u1")
    return block


@lru_cache(maxsize=32)
def _template(tags: tuple[str, ...], width: int) -> tuple[Any, Any]:
    """A record with a blank time, step and values, and where the values' bytes are."""
    values = [_field(messages.summary.Summary.Value(tag=tag, simple_value=0).SerializeToString()) for tag in tags]
    step = b"\x10" + b"\x80" * (width - 1) + b"\0"
    data = b"\x09" + bytes(8) + step + _field(b"".join(values), _SUMMARY)
    ends = HEAD + len(data) - sum(map(len, values)) + np.cumsum(list(map(len, values)))
    blank = np.frombuffer(head_for(len(data)) + data + bytes(FOOT), "u1")
    return blank[None], (ends[:, None] + np.arange(-4, 0)).ravel()


def _field(data: bytes, key: bytes = b"\x0a") -> bytes:
    size, digits = len(data), bytearray()
    while size > 127:
        digits.append(size & 127 | 128)
        size >>= 7
    return key + digits + bytes([size]) + data


def hidden(whole: bytes, event: Any) -> bytes:
    """The same record, with its summary in a field that TensorBoard does not know."""
    data = bytearray(whole[HEAD:-FOOT])
    at = len(data) - len(_field(bytes(event.summary.ByteSize())))  # the summary comes last
    if at >= 0 and data[at] == _SUMMARY[0]:
        data[at] = _UNKNOWN[0]
    return whole[:HEAD] + data + checksum(bytes(data))


def located_events(data: bytes) -> Iterator[tuple[int, int, Any]]:
    """The whole records in any part of a file: where each begins and ends, and its event."""
    at = 0
    while at + HEAD + FOOT <= len(data):
        (length,) = struct.unpack_from("<Q", data, at)
        end = at + HEAD + length
        if (
            length <= len(data)
            and data[at : at + HEAD] == head_for(length)
            and data[end : end + FOOT] == checksum(data[at + HEAD : end])
        ):
            yield at, end + FOOT, messages.event.Event.FromString(data[at + HEAD : end])
            at = end + FOOT
        else:
            at += 1
