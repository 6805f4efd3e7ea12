"""Reads a file's lines as UTF-8, whichever encoding and line ends an editor has given it."""

import codecs
import contextlib
import json
from collections.abc import Iterator
from typing import BinaryIO

LONGEST_LINE = 64 * 2**20
_CHUNK = 2**18


class Lines:
    """Can be asked again as the file grows."""

    def __init__(self) -> None:
        self._decoder: codecs.IncrementalDecoder | None = None
        self._head: bytes | None = b""
        self.unfinished = bytearray()

    @property
    def is_utf8(self) -> bool:
        """Whether a byte of the lines is a byte of the file."""
        return self._head is None and self._decoder is None

    def chunks(self, file: BinaryIO, until: int | None = None) -> Iterator[list[bytes]]:
        """Yield the complete lines so far. A line longer than `LONGEST_LINE` is yielded at once, unfinished."""
        while data := file.read(_CHUNK if until is None else max(0, min(_CHUNK, until - file.tell()))):
            data = self._as_utf8(data)
            # A last "\r" may be half of a line end.
            end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            if end:
                whole, self.unfinished = bytes(self.unfinished) + data[:end], bytearray(data[end:])
                yield whole.splitlines()
            else:
                self.unfinished += data
            if len(self.unfinished) > LONGEST_LINE + 1:
                yield self.rest()

    def all_chunks(self, file: BinaryIO) -> Iterator[list[bytes]]:
        """For a file that is read once: its last line counts even if it has no line end."""
        yield from self.chunks(file)
        if last := self.rest():
            yield last

    def rest(self) -> list[bytes]:
        """What follows the last line end."""
        rest, self.unfinished = (self._head or b"") + bytes(self.unfinished), bytearray()
        return rest.splitlines()

    def whole_rest(self) -> list[bytes]:
        """The same, but only if it is complete without a line end, as an editor may leave a file's last line."""
        if self.unfinished.rstrip().endswith(b"}"):
            with contextlib.suppress(ValueError, RecursionError):
                json.loads(self.unfinished)
                return self.rest()
        return []

    def _as_utf8(self, data: bytes) -> bytes:
        if self._head is not None:
            data, self._head = self._head + data, None
            if len(data) < 4:  # too little to tell the encoding
                self._head = data
                return b""
            # A crashed node can leave a block of NULs, which is no sign of a wide encoding.
            encoding = json.detect_encoding(data) if data[:4].strip(b"\0") else "utf-8"
            self._decoder = None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)("replace")
        return data if self._decoder is None else self._decoder.decode(data).encode()
