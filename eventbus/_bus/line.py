"""The line from a job to a process that follows its record. A message is one JSON object.

It says where each attempt is recorded. Starts, alerts and ends also go this way, so that a full disk cannot hide them.
"""

import contextlib
import json
import os
import queue
import select
import signal
from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import Any

from eventbus import events as ev
from eventbus._bus.sink import Sink
from eventbus._record.writing import encode
from eventbus._state.snapshot import RunState
from eventbus._support.threads import Latch, start_thread

Message = dict[str, Any]
FAREWELL: Message = {"kind": "farewell"}


class Line:
    """Sends on a thread of its own, so that nobody waits for a listener that is stuck."""

    def __init__(self, descriptor: int, folder: Path) -> None:
        self.folder = folder
        """The listener's own, where a temporary record can go."""
        self._descriptor = descriptor
        self._queue: queue.SimpleQueue[Message | Latch] = queue.SimpleQueue()
        self._is_over = Latch()
        start_thread("line", self._run)

    @classmethod
    def to_pipe(cls, path: Path) -> "Line | None":
        """None if nobody listens there, as on another host."""
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return None
        os.set_blocking(descriptor, True)
        return cls(descriptor, path.parent)

    def is_listened_to(self) -> bool:
        poll = select.poll()
        poll.register(self._descriptor, 0)
        return not poll.poll(0)  # a pipe with no reader reports an error

    def send(self, message: Message) -> None:
        self._queue.put(message)

    def prepare_run(self, run: str) -> None:
        """Called on the thread that starts an attempt."""

    def flush(self, seconds: float) -> None:
        self._queue.put(sent := Latch())
        sent.wait(monotonic() + seconds)

    def close(self, deadline: float) -> None:
        self.send(FAREWELL)
        self._is_over.wait(deadline)

    def _run(self) -> None:
        if hasattr(signal, "pthread_sigmask"):  # the program may let a broken pipe kill it
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
        while (message := self._next()) is not FAREWELL:
            if isinstance(message, Latch):
                message.open()
            else:
                self._deliver(message)
        self._hang_up()
        self._is_over.open()

    def _next(self) -> Message | Latch:
        return self._queue.get()

    def _deliver(self, message: Message) -> None:
        # The first line end keeps this message whole if another process is in the middle of a long one.
        data = memoryview(f"\n{json.dumps(message)}\n".encode())
        with contextlib.suppress(OSError):
            while data:
                data = data[os.write(self._descriptor, data) :]

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):
            os.close(self._descriptor)


def about_file(run: str, path: Path, related: Sequence[Path] = (), *, is_copy: bool = False) -> Message:
    """`related` has the folders of the attempts that lead up to this one."""
    return {"kind": "copy" if is_copy else "file", "run": run, "path": str(path), "related": list(map(str, related))}


def about_event(event: ev.Event) -> Message:
    return {"kind": "event", "run": event.run, "is_end": type(event) is ev.RunEnd, "line": encode([event]).decode()}


class LineSink(Sink):
    event_types = (ev.RunStart, ev.Alert, ev.RunEnd)
    min_interval = 60.0
    is_durable = True  # so that these events go at once

    def __init__(self, lines: Sequence[Line]) -> None:
        self._lines = lines

    def write(self, events: Sequence[ev.Event], state: RunState) -> None:
        for message in map(about_event, events):
            for line in self._lines:
                line.send(message)
