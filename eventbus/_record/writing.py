"""Turns events and rows into lines."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

from pydantic_core import to_json

from eventbus._record.lines import LONGEST_LINE
from eventbus._state.rows import Block, Layout, Rows, place_of
from eventbus.events import Checkpoint, Event, Message, RunStart

# Left out while they are empty: steps stay short, and a file of version 0.1 is copied unchanged.
_OPTIONAL = (
    *("totals", "ranks", "lag_seconds", "id", "continues", "group", "tags", "show", "defaults", "origin"),
    *("first_attempt", "number", "parent", "parent_attempt", "awaits_step", "is_starting"),
    *("mode_from", "modes", "by_rank"),
)
_BYTES_AT_ONCE = 2**16  # one call of a builtin holds the GIL, and with it the training


def encode(items: Iterable[Event | Rows]) -> bytes:
    return b"".join(chain.from_iterable(_row_lines(each) if type(each) is Block else (_line(each),) for each in items))  # type: ignore[arg-type]


def heartbeat(run: str, time: float, signal: str | None = None) -> bytes:
    """No event, only a sign that the process lives."""
    fields = {"kind": "heartbeat", "run": run, "time": time}
    if signal is not None:
        fields["signal"] = signal
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def _line(event: Event) -> bytes:
    empty = {name for name in _OPTIONAL if event.__dict__.get(name, True) in (None, (), {}, False)}
    if event.__dict__.get("data_wait_seconds", 0) is None:  # a zero is a measurement, and stays
        empty.add("data_wait_seconds")
    if type(event) is Checkpoint and event.seconds is None:
        empty.add("seconds")
    line = event.__pydantic_serializer__.to_json(event, exclude=empty or None)
    return line + b"\n" if len(line) <= LONGEST_LINE else _line(_stand_in(event))


def _stand_in(event: Event) -> Event:
    """A replacement for an event whose line is too long. Readers would refuse the line, and the rest of the file."""
    if isinstance(event, RunStart) and event.config.keys() != {"..."}:
        return event.model_copy(update={"config": {"...": "too large to record"}, "origin": None})
    return Message(**place_of(event), level="warning", text=f"a {event.kind} event was too large to record")


def _row_lines(block: Block) -> Iterator[bytes]:
    """The same lines as for the events, made for many rows at once by filling in templates."""
    templates = {layout: _template(layout) for layout in block.distinct}
    if any(len(template) + 24 * len(layout.names) > LONGEST_LINE for layout, template in templates.items()):
        yield from map(_line, block.events())
        return
    count = max(1, _BYTES_AT_ONCE // max(8 * len(layout.names) + 16 for layout in templates))
    for at in range(0, len(block), count):
        part = block if count >= len(block) else block.part(at, at + count)
        if len(part.distinct) == 1:
            template, cells = templates[part.layouts[0]] * len(part), _cells_of_one_layout(part)
        else:
            template = b"".join(map(templates.__getitem__, part.layouts))
            cells = [cell for layout, row in zip(part.layouts, part.data, strict=True) for cell in layout.unpack(row)]
        yield template % tuple(to_json(cells, inf_nan_mode="strings")[1:-1].split(b","))


def _cells_of_one_layout(block: Block) -> list[Any]:
    data, width = memoryview(block.packed()), len(block.data[0]) // 8
    cells = data.cast("d").tolist()
    cells[1::width] = data.cast("q")[1::width].tolist()
    return cells


@lru_cache(maxsize=32)
def _template(layout: Layout) -> bytes:
    def literal(value: object) -> bytes:
        return to_json(value).replace(b"%", b"%%")

    kind = layout.kind.model_fields["kind"].default
    head = b'{"kind":%b,"run":%b,"time":%%b,"step":%%b' % (literal(kind), literal(layout.run))
    names = literal(layout.names)[1:-1]
    is_simple = b"\\" not in names and "," not in layout.names  # then `","` occurs only between two names
    if is_simple and names:
        metrics = names.replace(b'","', b'":%b,"') + b":%b"
    else:
        metrics = b",".join([literal(name) + b":%b" for name in layout.names])
    more = b"" if layout.totals is None else b',"totals":' + layout.totals.model_dump_json().encode()
    if layout.ranks:
        more += b',"ranks":' + literal(dict(layout.ranks))
    return b'%b,"epoch":%b,"rank":%d,"metrics":{%b}%b}\n' % (head, literal(layout.epoch), layout.rank, metrics, more)
