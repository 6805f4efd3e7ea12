"""How much of a local file the store has. It is kept on disk, so any companion on this machine can go on from it."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from eventbus._record.files import replace_file
from eventbus._record.summaries import adapter_for, plain_json


@dataclass
class Sent:
    is_fetched: bool = False
    """The file is another machine's, and came from the store."""
    first_bytes: str = ""
    """A digest. A file that is written anew is sent as another."""
    rewrites: int = 0
    ends: list[int] = field(default_factory=list)
    next_end: int | None = None
    """Of a part that may have arrived. It is sent again exactly as it was, since parts never change."""
    has_ended: bool = False
    sent_at: float = 0.0
    parts_in_head: int = 0
    summary_in_head: str = ""
    head_at: float = 0.0
    output_parts: int = 0
    output_end: int = 0
    output_tail: str = ""
    """The last bytes that were sent, by which that place is found again after the file has been cut."""
    output_at: float = 0.0
    code: list[str] = field(default_factory=list)
    asked_for_stop_at: float = 0.0

    @property
    def size(self) -> int:
        return self.ends[-1] if self.ends else 0


def digest_of(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()[:12]


class SentFile:
    def __init__(self, root: Path, file: Path) -> None:
        name = hashlib.sha256(os.fsencode(file.relative_to(root))).hexdigest()[:24]
        self._file, self._path = file, root / ".sent" / f"{name}.json"

    def load(self) -> Sent | None:
        with contextlib.suppress(FileNotFoundError, ValueError):
            sent: Sent = adapter_for(Sent).validate_json(self._path.read_bytes())
            if sent.is_fetched:
                with self._file.open("rb") as file:
                    if digest_of(file.readline()) != sent.first_bytes:  # the fetch failed, and a job took the name
                        return None
            return sent
        return None

    def save(self, sent: Sent) -> None:
        replace_file(self._path, plain_json(sent))

    def delete(self) -> None:
        for path in (self._path, self._path.with_suffix(".lock")):
            path.unlink(missing_ok=True)

    @contextlib.contextmanager
    def locked(self, seconds: float) -> Iterator[None]:
        """Raises TimeoutError if another process keeps it for longer."""
        self._path.parent.mkdir(exist_ok=True)
        with FileLock(self._path.with_suffix(".lock")).acquire(seconds):
            yield
