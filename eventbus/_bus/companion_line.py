"""Starts a companion for the remote sinks, and starts it again if it dies."""

import base64
import contextlib
import dataclasses
import json
import math
import os
import pickle
import queue
import shutil
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eventbus._bus.line import FAREWELL, Line, Message
from eventbus._bus.sink import Sink
from eventbus._support.inherited import inherited
from eventbus._support.program import helper_command, helper_environment, working_folder
from eventbus._support.threads import Latch, start_thread
from eventbus._support.warn import Guard, WarnOnce, warn

LINGERING_MINUTES = 10
_LINGERING = (
    f"a service has not got everything yet. A background process goes on sending for up to {LINGERING_MINUTES} "
    "minutes, if the scheduler lets it, and `eventbus replay` can send the rest of a recorded run"
)
_SECONDS_BETWEEN_CHECKS = 1.0
_LONGEST_PAUSE_SECONDS = 60.0
_MOST_ENDED = 1000


def runs_in_companion(sink: Sink) -> bool:
    """The companion has to be able to import its class, and to make it from its options."""
    kind = type(sink)
    is_importable = kind.__module__ != "__main__" and "<locals>" not in kind.__qualname__
    return sink.is_remote and sink.fields_are_options and is_importable


class CompanionLine(Line):
    def __init__(self, sinks: Sequence[Sink], folder: Path | None = None, *, lingering: str = _LINGERING) -> None:
        """The companion takes `folder` over, and removes it when it is done. `lingering` is said if it outlasts us."""
        self._sinks, self._lingering = sinks, lingering
        self._greeting = {
            "pid": os.getpid(),
            "is_supervised": inherited() is not None,
            "sinks": [(type(sink).__name__, _pickled(sink)) for sink in sinks],
        }
        self.folder = folder or Path(tempfile.mkdtemp(prefix="eventbus-"))
        self._said: dict[str, list[Message]] = {}
        """By attempt, to tell a new companion."""
        self._ended: deque[str] = deque()
        self._restarts, self._restart_at, self._deadline = 0, 0.0, math.inf
        self._cwd, self._environment = working_folder(), helper_environment()
        self._guard, self._warn = Guard("starting the companion"), WarnOnce()
        self._start()
        super().__init__(self._descriptor, self.folder)
        start_thread("companion", self._listen)
        self.send(self._greeting)

    def _start(self) -> None:
        self._process = process = subprocess.Popen(
            helper_command("eventbus._companion.process", str(self.folder)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd=self._cwd if os.path.isdir(self._cwd) else None,
            env=self._environment,
            start_new_session=True,
        )
        assert process.stdin is not None
        self._descriptor, self._is_done = process.stdin.fileno(), False
        self._is_silent = Latch()

    def _listen(self) -> None:
        """The companion sends its warnings, and a last word when it is done. A program may reap its exit code."""
        pipe = self._process.stdout
        assert pipe is not None
        with open(pipe.fileno(), "rb", closefd=False) as lines, contextlib.suppress(OSError, ValueError):
            for message in map(json.loads, lines):
                if message == FAREWELL:
                    self._is_done = True
                    break
                warn(message["warning"])
        pipe.close()
        self._is_silent.open()
        self._queue.put(Latch())  # wakes the line's thread, which starts it again

    def prepare_run(self, run: str) -> None:
        with Guard("preparing a remote sink"):
            self.send({"kind": "prepared", "run": run, "data": [sink.prepare_run(run) for sink in self._sinks]})

    def _next(self) -> Message | Latch:
        while True:
            self._keep_alive()
            with contextlib.suppress(queue.Empty):
                return self._queue.get(timeout=_SECONDS_BETWEEN_CHECKS if self._is_silent.is_open else None)

    def _deliver(self, message: Message) -> None:
        if "run" in message:
            self._said.setdefault(message["run"], []).append(message)
        if message.get("is_end"):
            self._ended.append(message["run"])
            if len(self._ended) > _MOST_ENDED:
                self._said.pop(self._ended.popleft(), None)
        if not self._is_silent.is_open:
            super()._deliver(message)

    def _keep_alive(self) -> None:
        if not self._is_silent.is_open or self._is_done or time.monotonic() < self._restart_at:
            return
        self._warn("died", f"the companion process ended with the code {self._let_go()}, and is started again")
        self._restarts += 1
        self._restart_at = time.monotonic() + min(2.0 ** min(self._restarts - 1, 10), _LONGEST_PAUSE_SECONDS)
        with self._guard:
            self._start()
            start_thread("companion", self._listen)
            for message in (self._greeting, *(each for said in self._said.values() for each in said)):
                Line._deliver(self, message)  # noqa: SLF001

    def _let_go(self) -> int:
        assert self._process.stdin is not None
        self._process.stdin.close()
        return self._process.wait()

    def _hang_up(self) -> None:
        """A companion that dies is started again only while the job still waits for it."""
        while not self._is_done and (not self._is_silent.is_open or time.monotonic() < self._deadline):
            self._keep_alive()
            self._deliver(FAREWELL)
            if self._is_silent.wait() and not self._is_done:
                time.sleep(max(0.0, min(self._restart_at, self._deadline) - time.monotonic()))
        self._let_go()
        shutil.rmtree(self.folder, ignore_errors=True)

    def close(self, deadline: float) -> None:
        self._deadline = min(self._deadline, deadline)
        super().close(deadline)
        if not self._is_done:
            self._warn("lingers", self._lingering)


def _pickled(sink: Any) -> str:
    """Its class and its options, with the secrets that a pickle of the sink itself leaves out."""
    options = {field.name: getattr(sink, field.name) for field in dataclasses.fields(sink)}
    return base64.b64encode(pickle.dumps((type(sink), options))).decode()
