"""The program of a helper process. It answers the calls of `Helper`."""

import contextlib
import os
import pickle
import queue
import signal
import threading
from importlib import import_module
from typing import Any

from eventbus._view.format import error_text
from eventbus.sinks._remote import pipes
from eventbus.sinks._remote.failures import Outage, Refused, TryLater, Unusable

_LONGEST_CALL_SECONDS = 300.0
_SECONDS_TO_LINGER = 60.0
# A scheduler sends these to every process of a job, and the helper must outlive the trainer to report its end.
_IGNORED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def serve() -> None:
    for name in _IGNORED:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    requests, answers = os.dup(0), os.dup(1)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1):  # the libraries print, and may ask for a password
        os.dup2(nowhere, descriptor)
    calls: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    was_dismissed = threading.Event()
    threading.Thread(target=_listen, args=(requests, calls, was_dismissed), daemon=True).start()
    client = None
    while (call := calls.get()) is not None:
        limit = _exit_after(_LONGEST_CALL_SECONDS)
        answer: tuple[Exception | None, Any]
        try:
            class_path, options, method, arguments = pickle.loads(call)
            client = client or _make_client(class_path, options)
            answer = None, getattr(client, method)(*arguments)
        except (Unusable, Refused, TryLater, Outage) as error:
            answer = error, None
        except Exception as error:
            answer = Outage(error_text(error)[:400]), None
        limit.cancel()
        with contextlib.suppress(OSError):
            pipes.send(answers, answer)
    try:
        if client is not None:
            client.leave(not was_dismissed.is_set())
    finally:
        os._exit(0)  # the libraries' own exit handlers would wait for their servers


def _listen(requests: int, calls: "queue.SimpleQueue[bytes | None]", was_dismissed: threading.Event) -> None:
    with contextlib.suppress(EOFError):
        while (call := pipes.receive(requests)) != pipes.DISMISSAL:
            calls.put(call)
        was_dismissed.set()
    calls.put(None)
    _exit_after(_SECONDS_TO_LINGER)


def _make_client(class_path: str, options: dict[str, Any]) -> Any:
    module, _, name = class_path.partition(":")
    try:
        found = getattr(import_module(module), name)
    except ImportError as error:
        raise Unusable(f"its library cannot be imported: {error}") from None
    return found(**options)


def _exit_after(seconds: float) -> threading.Timer:
    timer = threading.Timer(seconds, os._exit, [1])
    timer.daemon = True
    timer.start()
    return timer
