"""The names and contents of a record's objects. docs/stores.md describes them, and they are a stored format."""

import gzip
import zlib
from dataclasses import dataclass, field

from eventbus._record.summaries import adapter_for, plain_json

FORMAT = 1
INDEX = "_index"
"""One listing of this folder finds every attempt, however many parts there are."""
HEAD = ".head"

PART_SECONDS = 26.0
OUTPUT_SECONDS = 60.0
HEAD_SECONDS = 300.0
STOP_SECONDS = 30.0
"""The longest times between two requests of each kind. Together they make about 8,000 a day."""


@dataclass
class Head:
    """What an attempt's event file held when this was written. More parts may have followed."""

    ends: list[int] = field(default_factory=list)
    """Where each part ends in the file."""
    has_ended: bool = False
    summary: str = ""
    """The first line of the writer's summary."""
    format: int = FORMAT

    def encoded(self) -> bytes:
        return plain_json(self)

    @classmethod
    def decoded(cls, data: bytes) -> "Head":
        head: Head = adapter_for(Head).validate_json(data)
        return head


def head_of(stream: str) -> str:
    """A stream is one event file, as `<run's folder>/<attempt>`."""
    return f"{INDEX}/{stream}{HEAD}"


def part_of(stream: str, number: int) -> str:
    return f"{stream}/events/{number:06}.jsonl.gz"


def output_of(stream: str) -> str:
    return f"{stream}/output"


def beside(stream: str, suffix: str) -> str:
    return f"{stream}/attempt{suffix}"


def stop_of(stream: str) -> str:
    return f"{stream}/stop"


def zipped(data: bytes) -> bytes:
    """The same bytes each time, so that a request can be repeated."""
    return gzip.compress(data, 4, mtime=0)


def unzipped(data: bytes, name: str) -> bytes:
    try:
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error):
        raise ValueError(f"{name} is damaged, and cannot be unpacked") from None
