"""Runs a service's client library in a process of its own.

Those libraries take seconds to import, print, draw from `random` when they retry, and wait at exit for a server that
may be down. In another process none of that reaches the training. It can also say so if the trainer is killed.
"""

import contextlib
import os
import pickle
import socket
import subprocess
import sys
import threading
import weakref
from typing import Any

from eventbus import RunState
from eventbus.sinks._remote import pipes
from eventbus.sinks._remote.failures import Outage

_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from eventbus.sinks._remote.serving import serve; serve()"
_helpers: "weakref.WeakSet[Helper]" = weakref.WeakSet()
_forking = threading.RLock()
"""Keeps a fork out of the moment in which a helper starts. `Popen` would wait for as long as that child lives."""


def is_trained_here(state: RunState) -> bool:
    """Whether the run trains in this process, and so dies with it. False under `eventbus watch`."""
    return state.start is not None and (state.start.host, state.start.pid) == (socket.gethostname(), os.getpid())


class Helper:
    """Calls the methods of one object there. The process starts at the first call, and again if it has ended."""

    def __init__(self, client: str, **options: Any) -> None:
        """`client` is "module:Class". It gets the options, and must have a method `leave(was_killed)`."""
        self._client, self._options = client, options
        self._folder = os.getcwd()
        # Without the EVENTBUS_ variables, or the hooks of `eventbus run` would take the helper for a job.
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("EVENTBUS_")}
        self._process: subprocess.Popen[bytes] | None = None
        self._writing = threading.Lock()
        _helpers.add(self)

    def call(self, method: str, *arguments: Any) -> Any:
        """Raises what the client raised, as one of the classes in `failures`."""
        process = self._process or self._start()
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            with self._writing:
                pipes.send(process.stdin.fileno(), (self._client, self._options, method, arguments))
            error, result = pickle.loads(pipes.receive(process.stdout.fileno()))
        except (OSError, EOFError):
            self.wait()
            raise Outage(f"its helper process ended with the code {process.returncode}") from None
        if error is not None:
            raise error
        return result

    def _start(self) -> "subprocess.Popen[bytes]":
        with _forking:
            self._process = self._spawn()
        return self._process

    def _spawn(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(os.fspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd=self._folder if os.path.isdir(self._folder) else None,
            env=self._environment,
            start_new_session=True,
        )

    def dismiss(self) -> None:
        """From any thread. The process finishes its present call, within a minute, and nobody waits for that."""
        if self._writing.acquire(timeout=0.1):
            with contextlib.suppress(OSError, ValueError):
                if (process := self._process) is not None and process.stdin is not None:
                    pipes.send(process.stdin.fileno(), None)
            self._writing.release()

    def wait(self) -> None:
        self.dismiss()
        if (process := self.let_go()) is not None:
            process.wait()

    def let_go(self) -> "subprocess.Popen[bytes] | None":
        process, self._process = self._process, None
        for pipe in (process.stdin, process.stdout) if process is not None else ():
            if pipe is not None:
                pipe.close()
        return process


def _in_forked_child() -> None:
    _forking.release()
    # A loader's worker that kept the pipe open would hide the trainer's death from the helper.
    for helper in _helpers:
        if (process := helper.let_go()) is not None:
            process.returncode = 0  # it is no child of this process


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_forking.acquire, after_in_parent=_forking.release, after_in_child=_in_forked_child)
