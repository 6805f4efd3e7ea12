"""An event file's summary: its parts, and their folds as far as they have been read.

The writer keeps one beside its file. For other files, readers keep one in the user's cache. Either may be missing,
stale or damaged: it says which bytes it covers, and counts only if the file still has them.
"""

import base64
import contextlib
import hashlib
import io
import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from pydantic import TypeAdapter
from pydantic_core import to_json

from eventbus import events as ev
from eventbus._record.files import replace_file
from eventbus._record.lines import BEGINNING, LONGEST_LINE, Place
from eventbus._state.attempts import Outline
from eventbus._state.history import Bucket, packed_buckets, regroup, unpacked_buckets
from eventbus._state.rows import Item, first_of
from eventbus._state.saved import Recent, Saved
from eventbus._support.fields import ALREADY_SAFE

SUFFIX = ".summary.json"
_ENDS_BYTES = 256
_MOST_BUCKETS = 4000
_CHECKSUM, _RECENT = b'{"checksum":"%08x",', b'"recent":'


class Position(NamedTuple):
    """Orders an attempt's events across its copies, apart from its remarks."""

    time: float
    step: int
    is_end: bool


def position_of(item: Item) -> Position:
    return Position(item.time, item.step, type(item) is ev.RunEnd)


class Reach(NamedTuple):
    """How far into an attempt some events go. Remarks count apart, since other threads put them ahead of steps."""

    position: Position = Position(-1.0, 0, False)
    remark_time: float = -1.0

    def after(self, item: Item) -> "Reach":
        if item.__traits__.is_remark:
            return Reach(self.position, max(self.remark_time, item.time))
        return Reach(position_of(item), self.remark_time)

    def is_beyond(self, other: "Reach") -> bool:
        return self.position > other.position or self.remark_time > other.remark_time

    def joined(self, other: "Reach") -> "Reach":
        return Reach(max(self.position, other.position), max(self.remark_time, other.remark_time))


NOWHERE = Reach()


@dataclass(eq=False)
class Part(Outline):
    """What one file has of an attempt, from one of its starts."""

    has_start: bool = True
    begin: Place = BEGINNING
    end: Place = BEGINNING
    first: Position | None = None
    last: Reach = NOWHERE
    fold: Saved | None = None
    folded_to: Place = BEGINNING

    def note(self, item: Item) -> None:
        super().note(item)
        if type(item) is not ev.RunStart:
            self.last = self.last.after(item)
            if self.first is None and not item.__traits__.is_remark:
                self.first = position_of(first_of(item))


@dataclass
class Summary:
    version: Literal[1] = 1
    covers: Place = BEGINNING
    ends: str = ""
    """A digest of the first and last of those bytes."""
    stamp: tuple[int, ...] | None = None
    """In the cache, the file's size and times, by which an edit shows."""
    parts: list[Part] = field(default_factory=list)


def ends_of(file: IO[bytes], offset: int) -> str:
    count = min(offset, _ENDS_BYTES)
    file.seek(0)
    first = file.read(count)
    file.seek(offset - count)
    return hashlib.sha256(first + file.read(count)).hexdigest()[:16]


def beside(event_file: str | Path) -> str:
    return f"{os.fspath(event_file).removesuffix('.jsonl')}{SUFFIX}"


def in_cache(folder: str, full_path: str) -> str:
    name = hashlib.sha256(os.fsencode(full_path)).hexdigest()[:32]
    return os.path.join(folder, f"{name}.json")


@cache
def adapter_for(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def plain_json(value: object) -> bytes:
    return to_json(value, inf_nan_mode="strings", fallback=dict)


def load(path: str) -> Summary | None:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return load_from(file)
    return None


def load_from(file: IO[bytes]) -> Summary | None:
    """This reads only the first line, which has all that a listing needs."""
    with contextlib.suppress(ValueError):
        return _head_of(file)
    return None


def load_with_recent(data: bytes) -> Part | None:
    """The one part of a writer's summary, with the curves and results in its fold."""
    with contextlib.suppress(ValueError, zlib.error), io.BytesIO(data) as file:
        (part,) = _head_of(file).parts
        if part.fold is not None:
            rest = file.read(LONGEST_LINE).removeprefix(_RECENT).removesuffix(b"}\n")
            part.fold.recent, curves = adapter_for(tuple[Recent, dict[str, str]]).validate_json(rest)
            part.fold.recent.training_curves = {name: _curve_in(text) for name, text in curves.items()}
            return part
    return None


def _head_of(file: IO[bytes]) -> Summary:
    checksum, fields = file.read(len(_CHECKSUM % 0)), file.readline(LONGEST_LINE).removesuffix(b",\n")
    if checksum != _CHECKSUM % zlib.crc32(fields):
        raise ValueError("the summary is damaged")
    summary: Summary = adapter_for(Summary).validate_json(b"{%b}" % fields, context=ALREADY_SAFE)
    return summary


def save(path: str, summary: Summary, recent: Recent | None = None) -> int:
    """Returns the size."""
    fields, curves = plain_json(summary)[1:-1], plain_json(recent and _stored(recent))
    data = _CHECKSUM % zlib.crc32(fields) + fields + b",\n" + _RECENT + curves + b"}\n"
    replace_file(Path(path), data)
    return len(data)


def _stored(recent: Recent) -> tuple[Recent, dict[str, str]]:
    """The steps' curves are thinned, since a resume has to read them, and packed, since numbers are slow to write."""
    curves: Mapping[str, Sequence[Bucket]] = recent.training_curves
    if sum(map(len, curves.values())) > _MOST_BUCKETS:
        curves = {name: regroup(each, _MOST_BUCKETS // len(curves)) for name, each in curves.items()}
    # zlib is there for its checksum, and does not compress.
    texts = {name: base64.b64encode(zlib.compress(packed_buckets(each), 0)).decode() for name, each in curves.items()}
    return replace(recent, training_curves={}), texts


def _curve_in(text: str) -> tuple[Bucket, ...]:
    return unpacked_buckets(zlib.decompress(base64.b64decode(text)))
