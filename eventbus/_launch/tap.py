"""Puts the copier between the command and its output, before anything slow has been imported."""

import codecs
import contextlib
import os
import select
import signal
import subprocess
import sys
import termios
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from eventbus._launch import copier

_STDOUT_VARIABLE = "EVENTBUS_STDOUT"
"""The inode of the pipe that stands for stdout. `sitecustomize` has Python write each line to that at once."""
_SECONDS_TO_CATCH_UP, _SECONDS_TO_EXIT, _SECONDS_OF_QUIET = 10.0, 0.1, 0.01
_MOST_BYTES_AT_ONCE = 2**23


class Piece(NamedTuple):
    stream: int
    time: float
    text: str
    lost_lines: int | None
    """If some of the stream was lost before this piece, the line ends in that."""


class Tap:
    """Replaces a command's output, and only that. If it is not wanted, the command inherits ours.

    The command keeps the real terminal as its input and its controlling terminal, so Ctrl-C, Ctrl-Z and a debugger's
    line editing need no help.
    """

    def __init__(self, *, is_wanted: bool) -> None:
        self._stdout: int | None = None
        self._stderr: int | None = None
        self._copier: subprocess.Popen[bytes] | None = None
        self._pipe: int | None = None
        self._unread = bytearray()
        self._decoders: defaultdict[int, codecs.IncrementalDecoder] = defaultdict(
            lambda: codecs.getincrementaldecoder("utf-8")("backslashreplace")
        )
        if is_wanted:
            try:
                self._start_copier()
            except (OSError, termios.error) as error:
                self._let_go()
                print(f"eventbus: the output is not kept: {error}", file=sys.stderr)

    def _start_copier(self) -> None:
        if not (os.get_inheritable(1) and os.get_inheritable(2)):  # a file of ours has taken a closed one's number
            raise OSError("stdout or stderr is closed")
        with contextlib.ExitStack() as theirs:
            source, self._stdout = _stand_in_for(1)
            theirs.callback(os.close, source)
            targets, self._stderr = {source: 1}, self._stdout
            # If both go to one place they share a stream, since two would not keep their order.
            if not os.path.sameopenfile(1, 2):
                source, self._stderr = _stand_in_for(2)
                theirs.callback(os.close, source)
                targets[source] = 2
            ours, pipe = os.pipe()
            theirs.callback(os.close, pipe)
            theirs.callback(signal.pthread_sigmask, signal.SIG_SETMASK, _block_signals())
            # With no path in its command, `pkill -f eventbus` spares it.
            folder, program = os.path.split(copier.__file__)
            self._copier = subprocess.Popen(
                [sys.executable, "-I", "-S", program, str(pipe), *(f"{a}:{b}" for a, b in targets.items())],
                cwd=folder,
                stdin=subprocess.PIPE,
                pass_fds=[pipe, *targets],
            )
        self._pipe = ours

    def start(self, command: list[str], environment: dict[str, str]) -> "subprocess.Popen[bytes]":
        if self._stdout is not None and not os.isatty(self._stdout):
            environment = {**environment, _STDOUT_VARIABLE: str(os.fstat(self._stdout).st_ino)}
        try:
            return subprocess.Popen(command, env=environment, stdout=self._stdout, stderr=self._stderr, close_fds=False)
        finally:
            self._let_go()

    def _let_go(self) -> None:
        """Close our copies of the command's streams, so that those end when its processes do."""
        for descriptor in {self._stdout, self._stderr}:
            if descriptor is not None:
                os.close(descriptor)
        self._stdout = self._stderr = None

    def read(self) -> Iterator[Piece]:
        """What has come since the last call."""
        return self._read(_SECONDS_OF_QUIET, _MOST_BYTES_AT_ONCE)

    def read_to_end(self) -> Iterator[Piece]:
        """Once the command has ended. It waits until all has been passed on, unless nobody reads that."""
        self._let_go()
        if self._copier is not None and self._copier.stdin is not None:
            self._copier.stdin.close()
        yield from self._read(_SECONDS_TO_CATCH_UP, sys.maxsize)
        self._close_pipe()

    def close(self) -> None:
        for _ in self.read_to_end():
            pass
        if self._copier is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):  # it stays for a child in the background
                self._copier.wait(_SECONDS_TO_EXIT)

    def _read(self, patience: float, most_bytes: int) -> Iterator[Piece]:
        while self._pipe is not None and most_bytes > 0 and select.select([self._pipe], [], [], patience)[0]:
            data = os.read(self._pipe, 2**20)
            if not data:
                self._close_pipe()
            most_bytes -= len(data)
            self._unread += data
            yield from self._whole_pieces()

    def _whole_pieces(self) -> Iterator[Piece]:
        while len(self._unread) >= copier.HEADER.size:
            stream, moment, lost, length = copier.HEADER.unpack_from(self._unread)
            end = copier.HEADER.size + length
            if len(self._unread) < end:
                return
            text = self._decoders[stream].decode(self._unread[copier.HEADER.size : end])
            del self._unread[:end]
            yield Piece(stream, moment, text, None if lost < 0 else lost)

    def _close_pipe(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None


def _block_signals() -> set[int]:
    """The copier inherits this, and so outlives a signal to the whole job, which may have last words."""
    return set(signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()))


def _stand_in_for(descriptor: int) -> tuple[int, int]:
    """The copier's end and the command's end of a terminal if this is one, and else of a pipe."""
    if not os.isatty(descriptor):
        return os.pipe()
    ours, theirs = os.openpty()
    termios.tcsetattr(theirs, termios.TCSANOW, copier.modes_like(descriptor))
    copier.copy_size(descriptor, ours)
    return ours, theirs
