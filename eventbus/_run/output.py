"""Keeps what Python prints during an attempt. A print only joins a queue, and a thread does the rest.

It replaces `write` on the stream objects themselves, and not `sys.stdout`. So a logging handler that was made earlier
is covered too, and a debugger finds the real terminal.
"""

import contextlib
import io
import os
import queue
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from time import monotonic, time
from typing import Any

from eventbus._record.attempt_file import AttemptFile
from eventbus._record.output_file import OutputFile
from eventbus._record.printed import Printed
from eventbus._support.inherited import NO_OUTPUT, inherited
from eventbus._support.prints import Replacement
from eventbus._support.threads import Latch, start_thread
from eventbus._support.warn import Guard, warn

_SECONDS_BETWEEN_SAVES, _LONGEST_IDLE_SECONDS, _SECONDS_TO_CLOSE = 0.25, 2.0, 5.0
_MOST_WAITING_BYTES, _BYTES_AROUND_A_PIECE = 2**25, 150


class KeptOutput:
    def __init__(self, event_file: AttemptFile, is_open: Callable[[], bool]) -> None:
        self._event_file, self._is_open, self._pid = event_file, is_open, os.getpid()
        self._waiting: deque[tuple[int, float, str]] = deque()
        self._waiting_bytes = 0
        self._lost_lines: Counter[int] = Counter()
        self._closing, self._closed = Latch(), Latch()
        self._is_idle = False
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()
        start_thread("output", self._keep)

    def add(self, stream: int, text: str) -> None:
        """It takes no lock, since a signal's handler or a finalizer may print in the middle of it."""
        size = len(text) + _BYTES_AROUND_A_PIECE
        self._waiting.append((stream, time(), text))
        self._waiting_bytes += size
        if self._is_idle:
            self._is_idle = False
            self._wakes.put(None)
        while self._waiting_bytes > _MOST_WAITING_BYTES and len(self._waiting) > 1:
            for old_stream, _, old_text in self._take(1):
                self._lost_lines[old_stream] += old_text.count("\n")

    def _take(self, count: int) -> list[tuple[int, float, str]]:
        pieces = []
        with contextlib.suppress(IndexError):  # another thread has taken some
            for _ in range(count):
                pieces.append(self._waiting.popleft())
        size = sum(len(text) + _BYTES_AROUND_A_PIECE for _, _, text in pieces)
        self._waiting_bytes -= size
        return pieces

    def _keep(self) -> None:
        printed, file, guard = Printed(), OutputFile(), Guard("keeping the output")
        is_last = False
        while not is_last:
            self._wait_for_text()
            is_last = self._closing.wait(monotonic() + (_SECONDS_BETWEEN_SAVES if self._waiting else 0.0))
            if not is_last and not self._is_open():  # its bus was closed, and nobody will end it
                _taps.remove(self)
                is_last = True
            with guard:
                self._hand_over(printed)
                file.add(printed.take_all() if is_last else printed.take_finished(time()))
                file.save(self._event_file.path)
        file.close()
        self._closed.open()

    def _wait_for_text(self) -> None:
        self._is_idle = True
        if not self._waiting:
            with contextlib.suppress(queue.Empty):
                self._wakes.get(timeout=_LONGEST_IDLE_SECONDS)
        self._is_idle = False

    def _hand_over(self, printed: Printed) -> None:
        lost_lines, self._lost_lines = self._lost_lines, Counter()
        pieces = self._take(len(self._waiting))
        for stream, count in lost_lines.items():
            printed.add_gap(stream, pieces[0][1] if pieces else time(), count)
        for stream, moment, text in pieces:
            printed.add(stream, moment, text)

    def close(self) -> None:
        """Wait for the last lines to be written, but not for a disk that hangs."""
        _taps.remove(self)
        if self._pid == os.getpid() and not self._closing.is_open:
            self._closing.open()
            self._wakes.put(None)
            if not self._closed.wait(monotonic() + _SECONDS_TO_CLOSE):
                warn(f"the last of the output has not been written after {_SECONDS_TO_CLOSE:g} s")


class _InWrapper(threading.local):
    is_so = False


class _Taps:
    """The streams are tapped for as long as any attempt keeps its output."""

    def __init__(self) -> None:
        self.outputs: tuple[KeptOutput, ...] = ()
        self._replacements: dict[int, Replacement] = {}
        self._changing = threading.RLock()
        self._in_wrapper = _InWrapper()

    def add(self, output: KeptOutput) -> None:
        with self._changing:
            self.outputs += (output,)
            for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
                if id(stream) in self._replacements:
                    continue
                through = self._write if isinstance(stream, io.TextIOWrapper) else self._write_to_wrapper
                with contextlib.suppress(AttributeError, TypeError):  # it is None, or takes no attributes
                    self._replacements[id(stream)] = Replacement(stream, "write", through)

    def remove(self, output: KeptOutput) -> None:
        with self._changing:
            self.outputs = tuple(each for each in self.outputs if each is not output)
            while self._replacements and not self.outputs:
                self._replacements.popitem()[1].undo()

    def forget_parents(self) -> None:
        """A forked child has none of the threads that would empty the queues."""
        self.outputs, self._changing = (), threading.RLock()

    def _write(self, stream: object, write: Callable[..., Any], text: Any, *more: Any) -> Any:
        count = write(text, *more)
        self._keep(stream, text)
        return count

    def _write_to_wrapper(self, stream: object, write: Callable[..., Any], text: Any, *more: Any) -> Any:
        """A stream such as a tee passes its text on to a real one, where it must not be kept again."""
        self._keep(stream, text)
        before, self._in_wrapper.is_so = self._in_wrapper.is_so, True
        try:
            return write(text, *more)
        finally:
            self._in_wrapper.is_so = before

    def _keep(self, stream: object, text: object) -> None:
        if isinstance(text, str) and not self._in_wrapper.is_so:
            for output in self.outputs:
                output.add(id(stream), text)


def keep_output(event_file: AttemptFile | None, is_open: Callable[[], bool], *, is_wanted: bool) -> KeptOutput | None:
    """Under `eventbus run` the supervisor keeps all of the output, so it is only told if that is not wanted."""
    if (parent := inherited()) is not None:
        if not is_wanted:
            with contextlib.suppress(OSError):
                Path(parent.line).with_name(NO_OUTPUT).touch()
        return None
    if event_file is None or not is_wanted:
        return None
    output = KeptOutput(event_file, is_open)
    _taps.add(output)
    return output


def close_outputs() -> None:
    for output in _taps.outputs:
        output.close()


_taps = _Taps()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_taps.forget_parents)
