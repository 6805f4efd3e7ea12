"""Reads what a file has grown by."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from eventbus._recording.lines import Lines
from eventbus._recording.reading import Decoder, Record

_KNOWN_BYTES = 256


class Tail:
    def __init__(self, path: Path, *, quiet: bool = False, offset: int = 0) -> None:
        self.written_at = 0.0
        self._path, self._quiet = path, quiet
        self._start_over()
        self.offset = offset

    def _start_over(self) -> None:
        self.offset, self._known = 0, b""
        self._lines, self._decoder = Lines(), Decoder(str(self._path), quiet=self._quiet)

    def new_records(
        self,
        on_progress: Callable[[int], object] = lambda count: None,
        thin: Callable[[list[bytes]], list[bytes]] = list,
        until: int | None = None,
    ) -> Iterator[list[Record]]:
        """The file is opened each time: it may have been replaced, and a network file system then looks again."""
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self.offset - len(self._known))
            is_shorter = os.fstat(file.fileno()).st_size < self.offset
            if is_shorter or file.read(len(self._known)) != self._known:  # not the file that we read, nor a copy
                self._start_over()
                file.seek(0)
            self.written_at = os.fstat(file.fileno()).st_mtime
            for lines in self._lines.chunks(file, until):
                on_progress(sum(map(len, lines)) + len(lines))
                yield self._decoder.decode(thin(lines), len(lines))
            self.offset = file.tell()
            file.seek(max(0, self.offset - _KNOWN_BYTES))
            self._known = file.read(min(self.offset, _KNOWN_BYTES))
        self._decoder.check_recognised(bytes(self._lines.unfinished[:100]))
