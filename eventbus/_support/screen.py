"""Writes to a terminal or log stream that bars, other sinks and the user's own prints share."""

import contextlib
import os
import time
from typing import TextIO

from eventbus._support.streams import descriptor_of, has_room, write_what_fits


class Screen:
    """A file-like view of a text stream that never raises for a closed pipe or a missing glyph."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._descriptor = descriptor_of(stream)
        self._unwritten = b""
        self._closed = stream is None
        self.encoding = getattr(stream, "encoding", None) or "utf-8"

    @property
    def is_terminal(self) -> bool:
        """Whether the cursor can be moved."""
        try:
            is_tty = self._stream is not None and self._stream.isatty()
        except (AttributeError, ValueError):
            return False
        return is_tty and os.environ.get("TERM") not in ("dumb", "unknown")

    @property
    def is_coloured(self) -> bool:
        return self.is_terminal and not os.environ.get("NO_COLOR")

    @property
    def is_unicode(self) -> bool:
        return self.encoding.lower().startswith("utf")

    @property
    def width(self) -> int | None:
        """The terminal's columns as of now, or None for a file or pipe."""
        with contextlib.suppress(OSError):
            if self._descriptor is not None:
                return os.get_terminal_size(self._descriptor).columns or 80
        return 80 if self.is_terminal else None

    def write(self, text: str) -> None:
        """Never blocks. What the reader has no room for is kept, and goes first the next time."""
        if self._closed or self._stream is None:
            return
        data = text.encode(self.encoding, "backslashreplace")
        try:
            if has_room(self._stream):
                self._stream.flush()
            if self._descriptor is None:
                self._stream.write(data.decode(self.encoding))
                self._stream.flush()
            else:
                # Past the stream's buffer: a daemon thread that holds the buffer's lock at exit aborts
                # the interpreter, and bytes left in it for a closed pipe change the exit code.
                self._unwritten = write_what_fits(self._descriptor, self._unwritten + data)
        except (BrokenPipeError, ValueError):
            self._closed = True

    def wait_until_read(self) -> None:
        """Block until all has been written. Hold no lock while calling this, least of all tqdm's."""
        pause = 0.001
        while self._unwritten and not self._closed:
            time.sleep(pause)
            before = len(self._unwritten)
            self.write("")
            pause = 0.001 if len(self._unwritten) < before else min(2 * pause, 0.25)

    def flush(self) -> None:
        """Nothing is ever held back."""

    # tqdm compares streams to decide which bars `tqdm.write` has to lift.
    def __eq__(self, other: object) -> bool:
        return self._stream is (other._stream if isinstance(other, Screen) else other)

    def __hash__(self) -> int:
        return id(self._stream)
