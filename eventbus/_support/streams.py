"""Writes to a pipe or terminal that nobody may be reading, without ever blocking on it."""

import contextlib
import io
import os
import select
import stat
import struct
import sys
from collections.abc import Iterator
from typing import Any

if sys.platform != "win32":
    import fcntl
    import termios

_PIECE = 512  # what any POSIX pipe that reports room takes without blocking


def descriptor_of(stream: Any) -> int | None:
    if os.name == "posix" and isinstance(stream, io.TextIOWrapper):
        with contextlib.suppress(OSError, ValueError):
            return stream.fileno()
    return None


def has_room(stream: Any) -> bool:
    """Whether a short write to a text stream would return at once."""
    descriptor = descriptor_of(stream)
    return descriptor is None or _is_writable(descriptor)


def write_what_fits(descriptor: int, data: bytes) -> bytes:
    """Returns the part that did not fit. Half of a pipe stays free for the program's own output."""
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISREG(mode):
        while data:
            data = data[os.write(descriptor, data) :]
        return data
    with _non_blocking_twin(descriptor) as twin, contextlib.suppress(BlockingIOError):
        while data and _is_writable(descriptor):
            room = _spare_room(descriptor) if stat.S_ISFIFO(mode) and twin != descriptor else _PIECE
            if room <= 0:
                break
            data = data[os.write(twin, data[: room if twin == descriptor or stat.S_ISFIFO(mode) else None]) :]
    return data


def _is_writable(descriptor: int) -> bool:
    if not hasattr(select, "poll") or sys.platform == "darwin":  # macOS cannot poll a terminal
        return descriptor >= 1024 or bool(select.select([], [descriptor], [], 0)[1])
    poll = select.poll()
    poll.register(descriptor, select.POLLOUT)
    return bool(poll.poll(0))  # also if it is closed, and a write fails at once


def _spare_room(pipe: int) -> int:
    (unread,) = struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))
    poll = select.poll()
    poll.register(pipe, 0)
    is_broken = bool(poll.poll(0))  # what is unread then stays so, and only a write will say why
    return _PIECE if is_broken else int(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) // 2 - unread)


@contextlib.contextmanager
def _non_blocking_twin(descriptor: int) -> Iterator[int]:
    """Reopen the descriptor as non-blocking, on Linux. Changing the original would affect the program and its shell."""
    try:
        twin = os.open(f"/proc/self/fd/{descriptor}", os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        twin = descriptor
    try:
        yield twin
    finally:
        if twin != descriptor:
            os.close(twin)
