"""What an attempt printed: `attempt-<number>.log`, beside its event file."""

import contextlib
import re
import time
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from eventbus._record.files import replace_file
from eventbus._record.folders import beside_attempt, remove_if_unused
from eventbus._record.printed import GAP, Line
from eventbus._state.attempts import Attempt
from eventbus._support.warn import warn

MOST_BYTES = 5 * 2**20
_STAMPED = re.compile(r"^([\d-]{10}T[\d:.]{12})Z ?(.*)$", re.MULTILINE)
_GAPS = re.compile(re.escape(GAP).replace(r"\{\}", r"(\d{1,18})").encode())


def output_beside(event_file: Path) -> Path:
    return beside_attempt(event_file, ".log")


def read_output(attempt: Attempt) -> list[Line] | None:
    """None if none was kept. A file that is not ours has no stamps, and gives no lines."""
    if (content := attempt.source.read_output()) is None:
        return None
    lines = []
    for stamp, text in _STAMPED.findall(content.decode("utf-8-sig", "replace").replace("\r\n", "\n")):
        with contextlib.suppress(ValueError):
            lines.append(Line(datetime.fromisoformat(f"{stamp}+00:00").timestamp(), text))
    return lines


class OutputFile:
    """Keeps the first fifth of `most_bytes`, and the latest lines in the rest.

    All that it keeps is also in memory, so the file can be written anew after a full disk, a removal or a move.
    """

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._most_bytes = most_bytes
        self._content = bytearray()
        self._path: Path | None = None
        self._saved = 0
        """How much of the content the file has."""
        self._error: OSError | None = None

    def add(self, lines: Iterable[Line]) -> None:
        self._content += "".join([f"{_stamp(each.time)} {each.text}\n" for each in lines]).encode()
        if len(self._content) > self._most_bytes:
            self._cut()

    def _cut(self) -> None:
        """Leave room for two fifths more, so that the file is seldom written anew."""
        content, fifth = self._content, self._most_bytes // 5
        start = content.rfind(b"\n", 0, fifth) + 1
        if gap := _GAPS.search(content, 0, start):  # or each cut could leave its own note in the first fifth
            start = content.rfind(b"\n", 0, gap.start()) + 1
        end = content.find(b"\n", len(content) - 2 * fifth) + 1
        count = content.count(b"\n", start, end) + sum(int(each) - 1 for each in _GAPS.findall(content, start, end))
        after_stamp = content.index(b" ", start) + 1
        content[after_stamp:end] = f"{GAP.format(count)}\n".encode()
        self._saved = 0

    def save(self, event_file: Path) -> None:
        """It waits for the disk. What the disk refuses is tried again the next time."""
        if not self._content:
            return
        path = output_beside(event_file)
        if self._path is not None and self._path != path:  # the attempt has turned out to be of another run
            with contextlib.suppress(OSError):
                self._path.unlink()
            remove_if_unused(self._path.parent)
            self._saved = 0
        self._path = path
        if self._saved == len(self._content):
            return
        try:
            if self._saved and path.exists() and path.stat().st_size == self._saved:
                with path.open("ab") as file:
                    file.write(self._content[self._saved :])
            else:
                replace_file(path, bytes(self._content))
            self._saved, self._error = len(self._content), None
        except OSError as error:
            self._error = error

    def close(self) -> None:
        if self._error is not None:
            warn(f"{self._path} lacks some of the output: {self._error.strerror}")


def _stamp(moment: float) -> str:
    return f"{_second(int(moment))}.{int(moment % 1 * 1000):03}Z"


@lru_cache(maxsize=1)
def _second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
