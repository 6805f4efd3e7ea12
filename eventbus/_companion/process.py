"""The companion's program: it runs a job's remote sinks, each as a cursor on the job's record.

Their libraries take seconds to import, print, draw from `random` when they retry, and wait at exit for a server that
may be down. Here none of that reaches the training, and the services are told if the job is killed.
"""

import base64
import contextlib
import json
import logging
import os
import pickle
import shutil
import signal
import sys
import threading
import time
from collections import UserDict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from eventbus._bus.companion_line import LINGERING_MINUTES
from eventbus._bus.context import SinkContext
from eventbus._bus.line import FAREWELL, Message
from eventbus._companion.following import SECONDS_FOR_THE_RECORD, Following, JobsAttempts
from eventbus._companion.hearing import Heard, messages_in
from eventbus._companion.playback import Playback
from eventbus._record.files import replace_file
from eventbus._support.processes import is_running
from eventbus._support.secrets import keep_environment_secret
from eventbus._support.threads import start_thread
from eventbus._support.warn import Guard, logger

_SECONDS_BETWEEN_CHECKS = 0.5
# A scheduler sends these to every process of a job, and the companion must outlive the trainer to report its end.
_IGNORED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_opening = threading.Lock()
"""Sinks import their libraries as they open. Two threads that import one package can each find it half made."""


def main() -> None:
    for name in _IGNORED:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    messages, to_job = messages_in(os.fdopen(os.dup(0), "rb")), _ToJob(os.dup(1))
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1):  # the libraries print, and may ask for a password
        os.dup2(nowhere, descriptor)
    logger.addHandler(to_job)
    logger.propagate = False
    keep_environment_secret()

    folder = Path(sys.argv[1])
    if (greeting := next(iter(messages), None)) is not None:
        _serve(greeting, messages, folder)
    shutil.rmtree(folder, ignore_errors=True)
    to_job.say(FAREWELL)
    os._exit(0)  # the libraries' own exit handlers would wait for their servers


def _serve(greeting: Message, messages: Iterable[Message], folder: Path) -> None:
    heard, sinks = Heard(greeting["pid"]), greeting["sinks"]
    contexts = [SinkContext(memory=_Memory(folder / f"memory-{at}.json")) for at in range(len(sinks))]
    line = start_thread("line", lambda: _listen(messages, heard, contexts))
    cursors = [
        start_thread("cursor", partial(_follow, name, pickled, context, heard))
        for (name, pickled), context in zip(sinks, contexts, strict=True)
    ]
    while line.is_alive():
        line.join(_SECONDS_BETWEEN_CHECKS)
        if os.name == "posix" and not is_running(heard.speaker):  # a worker that it forked may hold the line open
            break
    if greeting["is_supervised"] and not heard.said_farewell:
        time.sleep(SECONDS_FOR_THE_RECORD)  # the supervisor is about to write the cause
    heard.is_over = True
    _wait_for(cursors, heard)


def _listen(messages: Iterable[Message], heard: Heard, contexts: list[SinkContext]) -> None:
    for message in messages:
        if message == FAREWELL:
            heard.said_farewell = True
            return
        if message["kind"] == "prepared":
            for context, data in zip(contexts, message["data"], strict=True):
                context.prepared[message["run"]] = data
        heard.take(message)


def _follow(name: str, pickled: str, context: SinkContext, heard: Heard) -> None:
    with Guard(name):
        with _opening:
            kind, options = pickle.loads(base64.b64decode(pickled))
            playback = Playback([kind(**options)], context, time.time)
        Following(heard, playback).run()


def _wait_for(cursors: list[threading.Thread], heard: Heard) -> None:
    record, deadline = JobsAttempts(heard), time.monotonic() + 60 * LINGERING_MINUTES
    for cursor in cursors:
        while cursor.is_alive() and time.monotonic() < deadline:
            cursor.join(_SECONDS_BETWEEN_CHECKS)
            if cursor.is_alive() and any(map(record.goes_on, record.refresh())):
                deadline = time.monotonic() + 60 * LINGERING_MINUTES


class _ToJob(logging.Handler):
    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor

    def emit(self, record: logging.LogRecord) -> None:
        self.say({"warning": record.getMessage().removeprefix("eventbus: ")})

    def say(self, message: Message) -> None:
        with contextlib.suppress(OSError):  # the job has gone
            os.write(self._descriptor, f"{json.dumps(message)}\n".encode())


class _Memory(UserDict[str, Any]):
    """Kept in a file, for the companion that takes over if this one dies."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path, self._saving = path, threading.Lock()
        with contextlib.suppress(OSError, ValueError):
            self.data = json.loads(path.read_bytes())

    def __setitem__(self, key: str, value: Any) -> None:
        with self._saving, contextlib.suppress(OSError):  # or one thread's older copy could replace another's newer
            self.data[key] = value
            replace_file(self._path, json.dumps(self.data).encode())
