"""Appending to a file that other jobs share, on a disk that may fill, in a folder that may be removed."""

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from time import monotonic, sleep

from eventbus._support.warn import WarnOnce

if sys.platform != "win32":
    import fcntl

_LOCK_SECONDS = 3.0
_TAIL_BYTES = 64


class AppendFile:
    """Unbuffered, so that SIGKILL loses nothing written and a forked child has nothing to repeat.

    The file is made at the first write. `header` goes before the first data, and again if the file is removed,
    replaced or truncated. A write that fails leaves no part of itself behind. With `whole_lines`, several jobs can
    share the file, also from several hosts, and a line that a killed one left unfinished is ended first.
    """

    def __init__(self, path: Path, *, whole_lines: bool) -> None:
        self.path = path
        self.header = b""
        self._whole_lines = whole_lines
        self._descriptor: int | None = None
        self._mark: tuple[int, bytes] | None = None
        """Where our last write ended, and its last bytes."""
        self._warn = WarnOnce()

    def append(self, data: bytes) -> None:
        try:
            descriptor = self._open()
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):  # such as /dev/stdout
                self._write(descriptor, data if self._mark else self.header + data)
                self._mark = (0, b"")
                return
            with _held(descriptor) if self._whole_lines else contextlib.nullcontext():
                self._append_to_file(descriptor, data)
        except OSError as error:
            self.close()
            raise OSError(error.errno, error.strerror, error.filename or str(self.path)) from None

    def _open(self) -> int:
        if self._descriptor is not None and self._is_gone(self._descriptor):
            self.close()
        if self._descriptor is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            access = os.O_WRONLY if self.path.exists() and not self.path.is_file() else os.O_RDWR
            self._descriptor = os.open(self.path, access | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o666)
        return self._descriptor

    def _is_gone(self, descriptor: int) -> bool:
        try:
            return not os.path.samestat(os.stat(self.path), os.fstat(descriptor))
        except FileNotFoundError:
            return True

    def _append_to_file(self, descriptor: int, data: bytes) -> None:
        if self._mark is not None and _bytes_before(descriptor, self._mark[0], len(self._mark[1])) != self._mark[1]:
            self._warn("gone", f"{self.path} was removed, replaced or truncated; the run goes on there from now")
            self._mark = None
        size = os.fstat(descriptor).st_size
        data = data if self._mark else self.header + data
        if self._whole_lines and size and _bytes_before(descriptor, size, 1) != b"\n":
            data = b"\n" + data
        self._write(descriptor, data)
        if data:
            self._mark = os.lseek(descriptor, 0, os.SEEK_CUR), data[-_TAIL_BYTES:]

    @staticmethod
    def _write(descriptor: int, data: bytes) -> None:
        written = 0
        try:
            while written < len(data):
                written += os.write(descriptor, memoryview(data)[written:])
        except OSError:
            with contextlib.suppress(OSError):
                if written:
                    os.ftruncate(descriptor, os.fstat(descriptor).st_size - written)
            raise

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


def _bytes_before(descriptor: int, end: int, count: int) -> bytes:
    os.lseek(descriptor, max(0, end - count), os.SEEK_SET)
    return os.read(descriptor, count)


@contextlib.contextmanager
def _held(descriptor: int) -> Iterator[None]:
    """On NFS, appends from two hosts overwrite each other unless the file is locked. Without locks, we go on."""
    is_held, deadline = False, monotonic() + _LOCK_SECONDS
    while sys.platform != "win32" and not is_held and monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_held = True
        except OSError as error:
            if error.errno != errno.EWOULDBLOCK:
                break
            sleep(0.002)
    try:
        yield
    finally:
        if is_held:
            fcntl.flock(descriptor, fcntl.LOCK_UN)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other jobs, on any host, out of their own `with locked(path)`. Hold it only for a moment.

    It makes the folder `path`, which is atomic on every file system, and removes it afterwards. One that has stayed
    for three seconds is taken for that of a killed job.
    """
    holder, since = None, monotonic()
    while True:
        try:
            path.mkdir(parents=True)
            break
        except FileExistsError:
            if not path.parent.is_dir():
                raise
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            if holder != (status.st_ino, status.st_mtime_ns):
                holder, since = (status.st_ino, status.st_mtime_ns), monotonic()
            elif monotonic() - since > _LOCK_SECONDS:
                path.rmdir()
        sleep(0.005)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            path.rmdir()
