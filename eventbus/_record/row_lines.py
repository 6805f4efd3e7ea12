"""Short cuts through the lines of steps and logs, which are nearly all of a file."""

import struct
from collections.abc import Callable
from itertools import groupby
from operator import itemgetter
from typing import Any

from pydantic_core import from_json, to_json

from eventbus._record.long_lines import LONG_LINE
from eventbus._state.rows import Block, Layout, block_of
from eventbus._support.fields import END_OF_TIME

_ROW_OPENINGS = (b'{"kind":"step","run":', b'{"kind":"log","run":')
_STEP_OPENINGS = (*_ROW_OPENINGS, b'{"kind":"eval_step","run":')


def is_plain_row(line: bytes) -> bool:
    return line.startswith(_ROW_OPENINGS) and len(line) < LONG_LINE


def blocks_of(lines: list[bytes], validate: Callable[[bytes], Any]) -> list[Block] | None:
    """None if any line is unusual. Only the first row of each shape is checked in full, for speed."""
    try:
        rows = from_json(b"[%b]" % b",".join(lines))
        if len(rows) != len(lines):
            return None
        return [_block(list(group), validate) for _, group in groupby(rows, itemgetter("run"))]
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, struct.error):
        return None


def _block(rows: list[dict[str, Any]], validate: Callable[[bytes], Any]) -> Block:
    known: dict[object, Layout] = {}
    layouts, data, last_shape = [], [], None
    for row in rows:
        time, step, metrics = row["time"], row["step"], row["metrics"]
        rare = repr((row.get("ranks"), row.get("totals"))) if "ranks" in row or "totals" in row else None
        shape = row["kind"], row.get("epoch"), row.get("rank"), len(row), tuple(metrics), rare
        if shape != last_shape:  # to compare names is quicker than to hash them
            if shape not in known:
                known[shape] = block_of([validate(to_json(row))]).layouts[0]
            layout, last_shape = known[shape], shape
        if not (0 <= time < END_OF_TIME and step >= 0):
            raise ValueError("the time or the step is out of range")
        try:
            data.append(layout.pack(time, step, *metrics.values()))
        except struct.error:  # NaN and the infinities are written as texts
            data.append(layout.pack(time, step, *map(float, metrics.values())))
        layouts.append(layout)
    return Block(layouts, data)


def without_middles(lines: list[bytes]) -> list[bytes]:
    """Blank all but each attempt's first and last line of a stretch of steps. The others add nothing to its outline."""
    kept = [b""] * len(lines)
    last: dict[bytes, int] = {}
    for at, line in enumerate(lines):
        if line.startswith(_STEP_OPENINGS) and line.endswith(b"}") and (end := line.find(b',"time"')) > 0:
            if (opening := line[:end]) not in last:
                kept[at] = line
            last[opening] = at
        else:
            kept[at] = line
    for at in last.values():
        kept[at] = lines[at]
    return kept


def without_rows_of_others(lines: list[bytes], run: str) -> list[bytes]:
    own = tuple(opening + to_json(run) for opening in _STEP_OPENINGS)
    if not run.isascii():  # another writer may have escaped it
        return lines
    return [line if line.startswith(own) or not line.startswith(_STEP_OPENINGS) else b"" for line in lines]
