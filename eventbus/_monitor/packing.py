"""A rank's post as bytes: a line of JSON, and then each table's heading and float64 values.

Ranks that are in step give their tables the same headings. So a heading stays bytes, which rank 0 reads only once.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic_core import from_json, to_json

from eventbus._monitor.tally import Names, Place

Rows = Sequence[tuple[Place, bytes]]
Post = tuple[dict[str, Any], list[tuple[bytes, bytes]]]
"""The rank's state, and the heading and the values of each table."""


def pack(state: Mapping[str, Any], tables: Mapping[Names, Rows]) -> bytes:
    parts, sizes = [], []
    for names, rows in tables.items():
        heading, values = to_json([names, [place for place, _ in rows]]), b"".join(row for _, row in rows)
        parts += [heading, values]
        sizes.append((len(heading), len(values)))
    return b"".join([to_json([state, sizes]), b"\n", *parts])


def unpack(posts: bytes) -> Iterator[Post]:
    stream = io.BytesIO(posts)
    for line in stream:
        state, sizes = from_json(line)
        yield state, [(stream.read(heading), stream.read(values)) for heading, values in sizes]


def read_heading(heading: bytes) -> tuple[Names, list[Place]]:
    """The names of a table's columns, and the places of its rows."""
    names, places = from_json(heading)
    return tuple(names), list(map(Place._make, places))
