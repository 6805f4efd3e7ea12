"""A rank's post as bytes: a line of JSON, and then the float64 values of its tables.

Ranks that are in step give their tables the same headings. So a heading stays text, which rank 0 reads only once.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic_core import from_json, to_json

from eventbus._monitor.tally import Names, Place

Rows = Sequence[tuple[Place, bytes]]
Post = tuple[dict[str, Any], list[tuple[str, bytes]]]
"""The rank's state, and the heading and the values of each table."""


def pack(state: Mapping[str, Any], tables: Mapping[Names, Rows]) -> bytes:
    headings = [to_json([names, [place for place, _ in rows]]).decode() for names, rows in tables.items()]
    values = [b"".join(row for _, row in rows) for rows in tables.values()]
    line = to_json([state, list(zip(headings, map(len, values), strict=True))])
    return b"".join([line, b"\n", *values])


def unpack(posts: bytes) -> Iterator[Post]:
    stream = io.BytesIO(posts)
    for line in stream:
        state, tables = from_json(line)
        yield state, [(heading, stream.read(size)) for heading, size in tables]


def read_heading(heading: str) -> tuple[Names, list[Place]]:
    """The names of a table's columns, and the places of its rows."""
    names, places = from_json(heading)
    return tuple(names), list(map(Place._make, places))
