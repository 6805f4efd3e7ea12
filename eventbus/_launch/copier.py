"""The program that copies a job's output to where it was meant to go, and tells the supervisor of it.

It is a process of its own, so that the job can print after the supervisor has been killed. It never waits for the
supervisor, and has no file of its own. It starts with every signal blocked, and ends when nobody can print any more.

Its arguments are the pipe to the supervisor, and a `source:target` pair of descriptors for each stream. The end of its
standard input asks it to catch up, and then to close that pipe. It is run with only the standard library.
"""

import contextlib
import fcntl
import os
import select
import signal
import struct
import sys
import termios
import threading
import time
from collections import Counter, deque
from typing import Any

HEADER = struct.Struct("=BdqI")
"""Before each piece: its stream, its time, the lines lost before it or else -1, and its length."""
_MOST_WAITING_BYTES, _BYTES_AROUND_A_PIECE, _BYTES_AROUND_A_LINE = 2**26, 100, 20
_MOST_BYTES_IN_A_PIPE = 2**20
_SECONDS_TO_GATHER = 0.05


class _Backlog:
    """What the supervisor has yet to hear. If that gets too much, the oldest goes."""

    def __init__(self, pipe: int, streams: int) -> None:
        self._pipe, self._open_streams = pipe, streams
        self._pieces: deque[tuple[int, float, bytes, int]] = deque()
        self._size = 0
        self._lost_lines: Counter[int] = Counter()
        self._changed = threading.Condition()

    def add(self, stream: int, data: bytes) -> None:
        size = len(data) + _BYTES_AROUND_A_PIECE + _BYTES_AROUND_A_LINE * data.count(b"\n")
        with self._changed:
            self._pieces.append((stream, time.time(), data, size))
            self._size += size
            while self._size > _MOST_WAITING_BYTES:
                stream, _, data, size = self._pieces.popleft()
                self._size -= size
                self._lost_lines[stream] += data.count(b"\n")
            self._changed.notify()

    def end_stream(self) -> None:
        with self._changed:
            self._open_streams -= 1
            self._changed.notify()

    def send(self) -> None:
        with contextlib.suppress(OSError):  # the supervisor has gone
            while message := self._next_message():
                _write_all(self._pipe, message)
                if not self._pieces and self._open_streams:
                    time.sleep(_SECONDS_TO_GATHER)
        os.close(self._pipe)

    def _next_message(self) -> bytearray:
        message = bytearray()
        with self._changed:
            self._changed.wait_for(lambda: self._pieces or not self._open_streams)
            while self._pieces and len(message) < _MOST_BYTES_IN_A_PIPE:
                stream, moment, data, size = self._pieces.popleft()
                self._size -= size
                message += HEADER.pack(stream, moment, self._lost_lines.pop(stream, -1), len(data)) + data
        return message


class _Stream:
    def __init__(self, source: int, target: int) -> None:
        self._source, self._target = source, target
        self._modes = modes_like(target) if os.isatty(target) else None

    def copy(self, backlog: _Backlog) -> None:
        is_open = True
        while is_open and 0 not in select.select([self._source, 0], [], [])[0]:
            is_open = self._copy_piece(backlog) > 0
        # The command has ended, but a child of it may print for ever. So catch up only on what a pipe can hold.
        left = _MOST_BYTES_IN_A_PIPE
        while is_open and left > 0 and select.select([self._source], [], [], 0)[0]:
            size = self._copy_piece(backlog)
            is_open, left = size > 0, left - size
        self._copy_modes()
        backlog.end_stream()
        while is_open:
            is_open = self._copy_piece(None) > 0
        os.close(self._source)
        os.close(self._target)

    def _copy_piece(self, backlog: _Backlog | None) -> int:
        """Returns its size, which is 0 at the end of the stream."""
        try:
            data = os.read(self._source, 2**16)
        except OSError:  # how a terminal ends on Linux
            return 0
        if backlog is not None and data:
            backlog.add(self._target, data)
        self._copy_modes()
        try:
            _write_all(self._target, data)
        except (BrokenPipeError, ConnectionResetError):  # the job must find that out too, as behind `| head`
            return 0
        except OSError:  # a full disk or a closed terminal loses this piece, and the job goes on
            pass
        return len(data)

    def _copy_modes(self) -> None:
        """curses asks for single keys on the terminal that it writes to, and reads them from the real one."""
        if self._modes is None:
            return
        with contextlib.suppress(OSError, termios.error):
            before, self._modes = self._modes, termios.tcgetattr(self._source)
            if self._modes != before and os.tcgetpgrp(self._target) == os.getpgrp():  # or the terminal is the shell's
                modes = list(self._modes)
                modes[1] |= termios.OPOST
                termios.tcsetattr(self._target, termios.TCSANOW, modes)


def _write_all(descriptor: int, data: bytes | bytearray) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # another program has made it non-blocking
            select.select([], [descriptor], [])


def modes_like(terminal: int) -> list[Any]:
    modes = termios.tcgetattr(terminal)
    modes[1] &= ~termios.OPOST  # the real terminal adds the carriage returns
    return modes


def copy_size(terminal: int, to: int) -> bool:
    """Whether the size of `to` has changed."""
    size, before = (fcntl.ioctl(each, termios.TIOCGWINSZ, bytes(8)) for each in (terminal, to))
    fcntl.ioctl(to, termios.TIOCSWINSZ, size)
    return size != before


def _follow_size(streams: list[tuple[int, int]]) -> None:
    while True:
        for source, target in streams:
            with contextlib.suppress(OSError):  # it is no terminal
                if copy_size(target, source):
                    os.killpg(0, signal.SIGWINCH)  # the job may have looked before the size had changed
        signal.sigwait([signal.SIGWINCH, signal.SIGCONT])  # a job that is stopped is not told of a new size


def _main(pipe: str, *pairs: str) -> None:
    streams = [(int(source), int(target)) for source, target in (each.split(":") for each in pairs)]
    backlog = _Backlog(int(pipe), len(streams))
    threading.Thread(target=_follow_size, args=(streams,), daemon=True).start()
    # A thread for each, so that a stream that nobody reads does not hold up the other.
    for source, target in streams:
        threading.Thread(target=_Stream(source, target).copy, args=(backlog,)).start()
    backlog.send()


if __name__ == "__main__":
    _main(*sys.argv[1:])
