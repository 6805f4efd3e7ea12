"""Keeps attempts' columns up to date, and in the user's cache. An entry that cannot be used counts as absent.

An entry is the columns' file, their index as JSON, and a trailer with the index's place and a checksum of it all.
"""

import contextlib
import hashlib
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from eventbus._record.cache import MOST_BYTES, cache_folder, note_stored
from eventbus._record.columns import Columns, Index
from eventbus._record.cursor import Cursor
from eventbus._record.files import replacing_file
from eventbus._record.lines import Place
from eventbus._record.summaries import Part, Summary, adapter_for, plain_json
from eventbus._state.attempts import Attempt, Key

_VERSION = 2  # raise it when the layout changes
_BYTES_WORTH_CACHING = 2**18
_TRAILER = struct.Struct("<QI")


@dataclass
class _Stored:
    index: Index
    ends: list[Place]
    """How far each part was read."""
    proofs: list[Summary]
    """That their files still have those bytes."""


class _Open(NamedTuple):
    parts: list[Part]
    columns: Columns
    cursor: Cursor


class ColumnCache:
    def __init__(self, most_open: int = 1) -> None:
        self._open: dict[Key, _Open] = {}
        self._most_open = most_open

    def of(self, attempt: Attempt) -> Columns:
        """With all of its events, also those that are superseded."""
        parts, known = [part for _, part in attempt.parts], self._open.pop(attempt.key, None)
        is_new = known is None or known.parts != parts
        if known is None or is_new:
            known = _load(attempt) or _Open(parts, Columns(), Cursor())
        size_before = known.columns.index.size
        if known.cursor.has_more(attempt):
            for items in known.cursor.read(attempt):
                known.columns.add(items)
            known.columns.settle(is_final=attempt.status is not None)
            is_large = sum(part.end.offset - part.begin.offset for part in parts) > _BYTES_WORTH_CACHING
            has_grown_much = known.columns.index.size > 1.1 * size_before
            if is_large and (attempt.status is not None or (is_new and has_grown_much)):
                _store(attempt, known.columns)
        self._open[attempt.key] = known
        if len(self._open) > self._most_open:
            del self._open[next(iter(self._open))]
        return known.columns


def path_in_cache(attempt: Attempt) -> Path:
    places = [(source.full_path, part.begin) for source, part in attempt.parts]
    return cache_folder() / f"{hashlib.sha256(repr((_VERSION, attempt.key, places)).encode()).hexdigest()[:32]}.columns"


def _store(attempt: Attempt, columns: Columns) -> None:
    size = columns.index.size
    if size > MOST_BYTES:
        return
    ends, proofs = [part.end for _, part in attempt.parts], [source.proof() for source, _ in attempt.parts]
    checksum, index = 0, plain_json(_Stored(columns.index, ends, proofs))
    with contextlib.suppress(OSError), replacing_file(path_in_cache(attempt), mode=0o600) as file:
        for chunk in _chunks(columns.file, size):
            checksum = zlib.crc32(chunk, checksum)
            file.write(chunk)
        file.write(index + _TRAILER.pack(size, zlib.crc32(index, checksum)))
    note_stored(size)


def _load(attempt: Attempt) -> _Open | None:
    with contextlib.suppress(OSError, ValueError, struct.error), contextlib.ExitStack() as unless_used:
        file = unless_used.enter_context(path_in_cache(attempt).open("rb"))
        stored, parts = _stored_in(file), [part for _, part in attempt.parts]
        if not all(source.still_has(proof) for (source, _), proof in zip(attempt.parts, stored.proofs, strict=True)):
            return None
        if stored.ends == [part.end for part in parts]:
            cursor = Cursor.after(attempt)
        elif len(parts) == 1:
            cursor = Cursor.at(parts[0], stored.ends[0])
        else:
            return None
        unless_used.pop_all()
        return _Open(parts, Columns(file, stored.index), cursor)
    return None


def _stored_in(file: IO[bytes]) -> _Stored:
    end = file.seek(-_TRAILER.size, os.SEEK_END)
    size, expected = _TRAILER.unpack(file.read())
    checksum = 0
    for chunk in _chunks(file, end):
        checksum = zlib.crc32(chunk, checksum)
    if checksum != expected or size > end:
        raise ValueError("the entry is damaged")
    file.seek(size)
    stored: _Stored = adapter_for(_Stored).validate_json(file.read(end - size))
    return stored


def _chunks(file: IO[bytes], size: int) -> Iterator[bytes]:
    file.seek(0)
    for begin in range(0, size, 2**20):
        yield file.read(min(2**20, size - begin))
