"""The way into a bus. `Bus` and every `Session` on it hold one of these, and nothing else of the delivery."""

import atexit
import math
import os
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from eventbus import events as ev
from eventbus._bus.companion_line import runs_in_companion
from eventbus._bus.context import SinkContext
from eventbus._bus.dispatcher import Command, Dispatcher
from eventbus._bus.gates import Gate
from eventbus._bus.inbox import Inbox, Request
from eventbus._bus.outlets import Outlets, open_sinks
from eventbus._bus.publisher import Owner, Publisher
from eventbus._bus.recording import Recording
from eventbus._bus.sink import Sink
from eventbus._bus.worker import Worker
from eventbus._record.opening import Opened
from eventbus._state.fold import RunFold
from eventbus._support.prints import before_a_line
from eventbus._support.threads import on_own_thread
from eventbus._support.warn import say_unsaid

# The dispatcher needs a moment after the sinks' deadline, to count what they missed.
_GRACE_SECONDS = 1.0
_SECONDS_FOR_DISPLAYS = 0.25

open_channels: list["Channel"] = []
"""For closing them as the process ends."""


class Channel:
    """Safe on any thread and in a signal handler, because every change goes through the inbox."""

    def __init__(self, sinks: list[Sink], *, strict: bool, close_seconds: float, clock: Callable[[], float]) -> None:
        self.sinks, self.strict, self.close_seconds, self.clock = sinks, strict, close_seconds, clock
        self.is_forked = False
        self.has_news = False
        """Set it on queueing an event that a display may print."""
        self._has_gates = False
        self._inbox = Inbox()
        self.put = self._inbox.put
        self._outlets = Outlets(is_hurried=lambda: any(each.closes for each in self._inbox.open_requests()))
        self._publisher = Publisher(self._outlets, clock)
        self._recording: Recording | None = None
        self._workers: list[Worker] = []
        self._closing: Request | None = None
        self._dispatcher = Dispatcher(self._inbox, self._publisher, self._outlets, clock, close_seconds)
        open_channels.append(self)

    @property
    def is_open(self) -> bool:
        return self._inbox.is_open

    def leave_end_to_parent(self, run: str) -> bool:
        """Say that the process is exiting by itself, to a parent that will see its exit code. False if none listens."""
        return self._recording is not None and self._recording.leave_end_to_parent(run)

    def open_sinks(self) -> None:
        if self._recording is None and self.is_open:
            local = [sink for sink in self.sinks if not runs_in_companion(sink)]
            self._recording = Recording(local, list(filter(runs_in_companion, self.sinks)), strict=self.strict)
            displays = sum(sink.replaces_progress_bar for sink in local)
            context = SinkContext(self.close_seconds, displays, self._publisher.request_stop)
            self.add_workers(open_sinks([*self._recording.sinks, *local], context, strict=self.strict))
            if displays:
                before_a_line.append(self._let_displays_catch_up)

    def _let_displays_catch_up(self) -> None:
        if self.has_news and not on_own_thread():
            self.has_news = False
            self.flush(_SECONDS_FOR_DISPLAYS, only=lambda sink: sink.replaces_progress_bar, ranks_seconds=None)

    def add_workers(self, workers: list[Worker]) -> None:
        self._workers += workers
        self._command(self._outlets.add, workers)

    def output_paths(self, start: ev.RunStart) -> set[Path]:
        return {path for worker in self._workers for path in worker.sink.output_paths(start)}

    def begin(self, opened: Opened, owner: Owner | None = None) -> None:
        start = opened.start
        if self._recording is not None and (owner is None or owner.is_shown):
            self._recording.begin(opened)
            for worker in self._workers:
                worker.writer.guarded(partial(worker.sink.prepare_run, start.run))
        fold = RunFold(start, opened.past)
        fold.folder = opened.root
        if owner is not None:  # its start may lie some time back
            fold.progress.time = max(start.time, self.clock())
        self._command(self._publisher.begin, fold, owner)
        self.has_news = True

    def add_gate(self, run: str, gate: Gate) -> None:
        self._has_gates = True
        self._command(self._dispatcher.gates.by_run.__setitem__, run, gate)

    def revise(self, opened: Opened) -> None:
        """Replace the start of an attempt that awaited its step."""
        if self._recording is not None:
            self._recording.tell_of(opened)
        self._command(self._publisher.revise, opened.start, opened.past)

    def note_signal(self, run: str, name: str) -> None:
        self._command(self._publisher.note_signal, run, name)

    def rest(self, run: str) -> None:
        self._command(self._publisher.rest, run)

    def _command(self, function: Callable[..., None], *arguments: Any) -> None:
        self.put(Command, partial(function, *arguments), 0)
        self._inbox.wake()

    def wake(self) -> None:
        self._inbox.wake()

    def watch_device(self) -> None:
        """A value is on its way, and the moment at which it arrives matters."""
        if not self._inbox.is_polled:
            self._inbox.wake()

    def flush(
        self,
        timeout: float | None,
        *,
        only: Callable[[Sink], bool] | None = None,
        ranks_seconds: float | None = math.inf,
    ) -> bool:
        """With `only`, it waits for those sinks alone, and not for one that is stuck."""
        if not self.is_open:
            return True
        deadline = monotonic() + (math.inf if timeout is None else timeout)
        return self._inbox.submit(Request(only=only, ranks_seconds=ranks_seconds)).wait(deadline)

    def flush_files(self, timeout: float, ranks_seconds: float = 0.5) -> None:
        """`ranks_seconds` is extra time, for the values that other ranks are about to deliver."""
        if not self._has_gates:
            ranks_seconds = 0.0
        self.flush(timeout + ranks_seconds, only=lambda sink: sink.is_durable, ranks_seconds=ranks_seconds)

    def end(self, fields: dict[str, Any], *, has_waited: bool, fault: str | None) -> Request | None:
        """Queue an attempt's end. `has_waited` says that the caller has already waited for the device."""
        if not self.is_open:
            return None
        request = self._final_request(abandoned_run=fields["run"] if has_waited else None, fault=fault)
        return self._inbox.submit(request, (ev.RunEnd, fields, 0))

    def _final_request(self, **more: Any) -> Request:
        # Half of the time is kept for the sinks, in case a device never delivers.
        now = monotonic()
        return Request(deadline=now + self.close_seconds, give_up_at=now + self.close_seconds / 2, **more)

    def start_closing(self) -> None:
        """Safe to repeat, and to interrupt. A repeat sends the same request, as only the first gets an answer."""
        if not self.is_forked:
            self._inbox.is_open = False
            self._closing = self._closing or self._final_request(closes=True)
            if not self._closing.reached.is_open:
                self._inbox.submit(self._closing)

    def close(self) -> None:
        self.start_closing()
        # A handler or sink that closes the bus cannot wait for itself. The process does, as it ends.
        is_a_worker = any(worker.thread is threading.current_thread() for worker in self._workers)
        if self._closing is not None and not self.is_forked and not is_a_worker:
            self._closing.wait(self._closing.deadline + _GRACE_SECONDS)
            if self._recording is not None:
                self._recording.close(self._closing.deadline)
            say_unsaid()
            if self in open_channels:
                open_channels.remove(self)
            if self._let_displays_catch_up in before_a_line:
                before_a_line.remove(self._let_displays_catch_up)

    def raise_if_strict(self) -> None:
        if self.strict:
            error, self._dispatcher.first_error = self._dispatcher.first_error, None
            if (error := error or self._outlets.take_error()) is not None:
                raise error

    def abandon(self) -> None:
        """In a forked child, which has none of our threads, ignore everything from now on."""
        self.is_forked, self._inbox.is_open = True, False


def close_all() -> None:
    for channel in tuple(open_channels):  # all at once, so that their deadlines do not add up
        channel.start_closing()
    for channel in tuple(open_channels):
        channel.close()


def _in_forked_child() -> None:
    while open_channels:
        open_channels.pop().abandon()


atexit.register(close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_forked_child)
