"""Spots a long line that cannot be an event, before the attempt to read it takes a hundred times its size."""

import json
import re
from typing import Any

LONG_LINE = 2**20

_MOST_CONTAINERS, _MOST_VALUES, _MOST_FIELDS = 200_000, 4_000_000, 10_000
_STRING = re.compile(rb'"[^"]*"')
_NUMERIC_FIELDS = ("metrics", "system", "values")
_NONFINITE = ("NaN", "Infinity", "-Infinity")


def is_too_costly(line: bytes) -> bool:
    """Whether reading would take too much memory: each part becomes an object, and each wrong part an error."""
    if _has_too_many_parts(line):
        return True
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return False
    if not isinstance(record, dict) or len(record) > _MOST_FIELDS:
        return True
    numeric = [record.pop(name) for name in _NUMERIC_FIELDS if name in record]
    record.pop("config", None)
    return not all(map(_is_numeric, numeric)) or _count_parts(record) > _MOST_FIELDS


def _has_too_many_parts(line: bytes) -> bool:
    unescaped = line.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 2 * _MOST_VALUES:
        return True
    bare = _STRING.sub(b"", unescaped)
    return bare.count(b"[") + bare.count(b"{") > _MOST_CONTAINERS or bare.count(b",") > _MOST_VALUES


def _is_numeric(field: Any) -> bool:
    """A mapping of numbers, or a list of lists of them."""
    rows = [field.values()] if isinstance(field, dict) else field
    if not isinstance(rows, list) or (rows is field and not all(isinstance(row, list) for row in rows)):
        return False
    return all(isinstance(value, int | float) or value in _NONFINITE for row in rows for value in row)


def _count_parts(record: dict[str, Any]) -> int:
    count, pending = 0, list(record.values())
    while pending and count <= _MOST_FIELDS:
        part, count = pending.pop(), count + 1
        if isinstance(part, dict):
            pending += part.values()
        elif isinstance(part, list):
            pending += part
    return count
