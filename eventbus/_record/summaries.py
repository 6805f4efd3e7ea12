"""An event file's summary: its parts, and their folds as far as they have been read.

The writer keeps one beside its file. For other files, readers keep one in the user's cache. Either may be missing,
stale or damaged: it says which bytes it covers, and counts only if the file still has them.
"""

import contextlib
import hashlib
import os
import time
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from platformdirs import user_cache_dir
from pydantic import TypeAdapter
from pydantic_core import to_json

from eventbus import events as ev
from eventbus._record.files import replace_file
from eventbus._record.lines import BEGINNING, LONGEST_LINE, Place
from eventbus._state.attempts import Outline
from eventbus._state.history import regroup
from eventbus._state.rows import Item, first_of
from eventbus._state.saved import Recent, Saved
from eventbus._support.fields import ALREADY_SAFE

_ENDS_BYTES = 256
_MOST_BUCKETS = 4000
_SECONDS_IN_THE_CACHE = 30 * 86_400
_RECENT = b'"recent":'


class Position(NamedTuple):
    """Orders an attempt's events across its copies."""

    time: float
    step: int
    is_end: bool


def position_of(item: Item) -> Position | None:
    """None for what a writer repeats when its file has been removed."""
    if type(item) is ev.RunStart or type(item) is ev.ConfigUpdate:
        return None
    return Position(item.time, item.step, type(item) is ev.RunEnd)


@dataclass(eq=False)
class Part(Outline):
    """What one file has of an attempt, from one of its starts."""

    has_start: bool = True
    begin: Place = BEGINNING
    end: Place = BEGINNING
    first: Position | None = None
    last: Position | None = None
    fold: Saved | None = None
    folded_to: Place = BEGINNING

    def note(self, item: Item) -> None:
        super().note(item)
        self.first = self.first or position_of(first_of(item))
        self.last = position_of(item) or self.last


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
    return f"{os.fspath(event_file).removesuffix('.jsonl')}.summary.json"


def in_cache(event_file: str | Path) -> str:
    name = hashlib.sha256(os.fsencode(os.path.abspath(event_file))).hexdigest()[:32]
    return os.path.join(user_cache_dir("eventbus"), f"{name}.json")


@cache
def adapter_for(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def plain_json(value: object) -> bytes:
    return to_json(value, inf_nan_mode="strings", fallback=dict)


def load(path: str) -> Summary | None:
    """This reads only the first line, which has all that a listing needs."""
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
        head = file.readline(LONGEST_LINE).removesuffix(b",\n")
        summary: Summary = adapter_for(Summary).validate_json(head + b"}", context=ALREADY_SAFE)
        return summary
    return None


def load_with_recent(path: str) -> Part | None:
    """The one part of a writer's summary, with the curves and results in its fold."""
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
        head, rest = file.readline(LONGEST_LINE).removesuffix(b",\n"), file.read(LONGEST_LINE)
        (part,) = adapter_for(Summary).validate_json(head + b"}", context=ALREADY_SAFE).parts
        if isinstance(part, Part) and part.fold is not None:
            part.fold.recent = adapter_for(Recent).validate_json(rest.removeprefix(_RECENT).removesuffix(b"}\n"))
            return part
    return None


def save(path: str, summary: Summary, recent: Recent | None = None) -> int:
    """Returns the size."""
    data = plain_json(summary)[:-1] + b",\n" + _RECENT + plain_json(recent and _thinned(recent)) + b"}\n"
    replace_file(Path(path), data)
    return len(data)


def _thinned(recent: Recent) -> Recent:
    """A resume has to read it."""
    curves = recent.training_curves
    if sum(map(len, curves.values())) <= _MOST_BUCKETS:
        return recent
    most = _MOST_BUCKETS // len(curves)
    return replace(recent, training_curves={name: tuple(regroup(each, most)) for name, each in curves.items()})


def cache_folder() -> Path:
    folder = Path(user_cache_dir("eventbus"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _prune(folder)
    return folder


@cache
def _prune(folder: Path) -> None:
    with contextlib.suppress(OSError):
        for entry in os.scandir(folder):
            if time.time() - max(entry.stat().st_atime, entry.stat().st_mtime) > _SECONDS_IN_THE_CACHE:
                os.unlink(entry)
