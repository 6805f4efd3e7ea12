"""Reads what a file has grown by."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from eventbus._record.lines import Lines
from eventbus._record.reading import Decoder, Record

_KNOWN_BYTES = 256


class Tail:
    """It can be pickled. `decoder` is a new one whenever the file has turned out to be another."""

    def __init__(self, path: Path, *, quiet: bool = False, offset: int = 0) -> None:
        """An `offset` is the start of a line in a file that is known to hold events."""
        self.written_at = 0.0
        self._path, self._name, self._quiet = path.absolute(), str(path), quiet
        self._start_at(offset)

    def _start_at(self, offset: int) -> None:
        self.offset = offset
        self.last_read = range(offset, offset)
        """The bytes that hold the lines yielded last. Another `Tail` can begin at the first of them."""
        self._known: bytes | None = None
        self._lines, self.decoder = Lines(), Decoder(self._name, quiet=self._quiet, is_recognised=offset > 0)

    def new_records(
        self,
        on_progress: Callable[[int], object] = lambda count: None,
        thin: Callable[[list[bytes]], list[bytes]] = list,
        until: int | None = None,
    ) -> Iterator[list[Record]]:
        for lines in self.new_lines(on_progress, until):
            yield self.decoder.decode(thin(lines), len(lines))

    def new_lines(self, on_progress: Callable[[int], object], until: int | None) -> Iterator[list[bytes]]:
        """The file is opened each time: it may have been replaced, and a network file system then looks again."""
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size < self.offset or self._known not in (None, self._ends_of_what_was_read(file)):
                self._start_at(0)  # not the file that we read, nor a copy
            self.written_at = status.st_mtime
            file.seek(self.offset)
            for lines in self._lines.chunks(file, until):
                # If the next read fails, as on a network file system, these lines must not come again.
                self.offset, self._known = file.tell(), None
                self._note_lines_read()
                on_progress(sum(map(len, lines)) + len(lines))
                yield lines
            self.offset = file.tell()
            self._known = self._ends_of_what_was_read(file)
            if last := self._lines.whole_rest():
                self._note_lines_read()
                yield last
        self.decoder.check_recognised(bytes(self._lines.unfinished[:100]))

    def _note_lines_read(self) -> None:
        if self._lines.is_utf8:
            self.last_read = range(self.last_read.stop, self.offset - len(self._lines.unfinished))
        else:  # only the file's first bytes tell its encoding
            self.last_read = range(self.offset)

    def _ends_of_what_was_read(self, file: BinaryIO) -> bytes:
        count = min(self.offset, _KNOWN_BYTES)
        file.seek(0)
        first = file.read(count)
        file.seek(self.offset - count)
        return first + file.read(count)
