"""Appending to a file on a disk that may fill, in a folder that may be removed."""

import contextlib
import os
from pathlib import Path

from eventbus._support.warn import WarnOnce


class AppendFile:
    """Unbuffered, so that SIGKILL loses nothing written and a forked child has nothing to repeat.

    The file is made at the first write. If it disappears it is made again, starting with `header`.
    A write that fails leaves no part of itself behind.
    """

    def __init__(self, path: Path, *, whole_lines: bool) -> None:
        self.path = path
        self.header = b""
        self._whole_lines = whole_lines
        self._descriptor: int | None = None
        self._warn = WarnOnce()

    def append(self, data: bytes) -> None:
        if self._descriptor is not None and self._is_gone(self._descriptor):
            self._warn("gone", f"{self.path} was removed or replaced; the run goes on in a new file of that name")
            self.close()
            data = self.header + data
        if self._descriptor is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
            self._descriptor = os.open(self.path, flags, 0o666)
            if self._whole_lines and self._ends_torn():
                data = b"\n" + data
        self._write(self._descriptor, data)

    def _is_gone(self, descriptor: int) -> bool:
        try:
            return not os.path.samestat(os.stat(self.path), os.fstat(descriptor))
        except FileNotFoundError:
            return True

    def _ends_torn(self) -> bool:
        if not self.path.is_file() or self.path.stat().st_size == 0:
            return False
        with self.path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read(1) != b"\n"

    def _write(self, descriptor: int, data: bytes) -> None:
        written = 0
        try:
            while written < len(data):
                written += os.write(descriptor, data[written:])
        except OSError as error:
            with contextlib.suppress(OSError):
                os.ftruncate(descriptor, os.fstat(descriptor).st_size - written)
            self.close()
            raise OSError(error.errno, error.strerror, str(self.path)) from None

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


def safe_name(name: str) -> str:
    """A run's name as one path component."""
    kept = "".join(character if character.isalnum() or character in "-_.=+@" else "_" for character in name)
    return kept.strip(".").encode()[:120].decode(errors="ignore") or "run"
