"""Reads a file's whole lines in chunks, from any place where a line begins."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import IO, NamedTuple

LONGEST_LINE = 64 * 2**20
_CHUNK_BYTES = 2**17


class Place(NamedTuple):
    """The bytes and the lines that come before a line."""

    offset: int = 0
    line: int = 0


BEGINNING = Place()


class Chunk(NamedTuple):
    lines: list[bytes]
    begin: Place
    end: Place


def read_chunks(
    file: IO[bytes], place: Place = BEGINNING, until: int | None = None, *, is_complete: bool = False
) -> Iterator[Chunk]:
    """Each start of an attempt begins a chunk, so that its place is known.

    An unfinished last line is left for later, unless the file `is_complete` or the line is too long already.
    """
    if place.offset:
        file.seek(place.offset)
    pending = bytearray()
    while data := file.read(_CHUNK_BYTES if until is None else min(_CHUNK_BYTES, until - place.offset - len(pending))):
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1  # a last "\r" may be half of a line end
        if not end and len(pending) <= LONGEST_LINE:
            pending += data
            continue
        whole, pending = bytes(pending) + data[:end], bytearray(data[end:])
        for piece in _cut_before_starts(whole):
            yield (chunk := _chunk(piece, place))
            place = chunk.end
    if pending and (is_complete or not pending.lstrip(b"\0 ").startswith(b"{") or _is_whole(pending)):
        yield _chunk(bytes(pending), place)


def _chunk(data: bytes, begin: Place) -> Chunk:
    lines = data.splitlines()
    return Chunk(lines, begin, Place(begin.offset + len(data), begin.line + len(lines)))


def _cut_before_starts(data: bytes) -> list[bytes]:
    cuts, at = [0], 0
    while (found := data.find(b'"run_start"', at)) >= 0:
        line_start = max(data.rfind(b"\n", at, found), data.rfind(b"\r", at, found)) + 1
        if line_start:
            cuts.append(line_start)
        at = found + 1
    return [data[begin:end] for begin, end in pairwise([*cuts, len(data)])]


def _is_whole(line: bytearray) -> bool:
    """An editor may leave a file's last line with no line end."""
    try:
        return line.rstrip().endswith(b"}") and json.loads(line) is not None
    except (ValueError, RecursionError):
        return False
