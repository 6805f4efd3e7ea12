"""Writing files on a disk that may fill, in a folder that may be removed."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from eventbus._support.warn import WarnOnce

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
        self._pipe: int | None = None
        self._mark: tuple[int, bytes] | None = None
        """Where our last write ended, and its last bytes."""
        self._warn = WarnOnce()

    def append(self, data: bytes) -> None:
        try:
            is_file = self.path.is_file()
            if self._pipe is None and not is_file and self.path.exists():  # such as /dev/stdout
                self._pipe, data = os.open(self.path, os.O_WRONLY | os.O_APPEND), self.header + data
            if self._pipe is not None:
                self._write(self._pipe, data)
                return
            if not is_file:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            # Opened each time, because other hosts on NFS see what was written only once the file is closed.
            turn = self._locked() if self._whole_lines else contextlib.nullcontext()
            with turn, open(self.path, "a+b", buffering=0) as file:
                self._append_to_file(file.fileno(), data)
        except OSError as error:
            raise OSError(error.errno, error.strerror, error.filename or str(self.path)) from None

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """On NFS, appends from two hosts overwrite each other unless they take turns. Without locks, we go on."""
        from filelock import FileLock

        with contextlib.ExitStack() as held:
            with contextlib.suppress(OSError, NotImplementedError):
                lock = FileLock(self.path.with_name(f".{self.path.name}.lock"))
                held.enter_context(lock.acquire(_LOCK_SECONDS, poll_interval=0.002))
            yield

    def _append_to_file(self, descriptor: int, data: bytes) -> None:
        if self._mark is not None and _bytes_before(descriptor, self._mark[0], len(self._mark[1])) != self._mark[1]:
            self._warn("gone", f"{self.path} was removed, replaced or truncated; the run goes on there from now")
            self._mark = None
        if self._mark is None:
            data = self.header + data
        if self._whole_lines and _bytes_before(descriptor, os.fstat(descriptor).st_size, 1) not in (b"", b"\n"):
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
        descriptor, self._pipe = self._pipe, None
        if descriptor is not None:
            os.close(descriptor)


def _bytes_before(descriptor: int, end: int, count: int) -> bytes:
    os.lseek(descriptor, max(0, end - count), os.SEEK_SET)
    return os.read(descriptor, count)


def replace_file(path: Path, data: bytes, mode: int = 0o666) -> None:
    with replacing_file(path, mode) as file:
        file.write(data)


@contextlib.contextmanager
def replacing_file(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A reader sees the old content or the new, and never a part."""
    with drafting(path) as draft, open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        yield file


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A hidden path to write to, which takes the place of `path` once it is complete. Errors name `path`."""
    draft = path.with_name(f".draft-{os.urandom(4).hex()}")
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        if str(error.filename) == str(draft):
            error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
