"""Times how long training waits for its data."""

import contextlib
import math
from collections import deque
from collections.abc import Callable
from typing import Any

from eventbus._capture import devices
from eventbus._monitor.phases import Phases


class Waits:
    """Only the training thread calls its methods. Any thread may read `seconds` and `batches`."""

    def __init__(self, clock: Callable[[], float], run_devices: devices.Devices) -> None:
        self._clock, self._devices = clock, run_devices
        self._waited: float | None = None
        self._waiting_since: float | None = None
        self._idle: _IdleTimer | None = None
        self._is_on_device = False
        self.batches = 0
        self.phases: Phases | None = None

    def time_phases(self) -> None:
        """Also time what follows each wait."""
        self.phases = Phases(self._clock, self._devices)

    def begin(self) -> None:
        """Beginning again forgets the time since the last beginning."""
        if self.phases is not None:
            self.phases.cancel()
        if self._idle is None and (device := self._devices.cuda()) is not None:
            self._idle = _IdleTimer(device, self._clock)
        self._is_on_device = self._idle is not None and self._idle.begin()
        self._waiting_since = self._clock()

    def end(self, *, counts: bool) -> None:
        since, self._waiting_since = self._waiting_since, None
        seconds = max(0.0, self._clock() - since) if since is not None and counts else None
        if self._is_on_device and self._idle is not None:
            self._idle.end(seconds)
        elif seconds is not None:
            self._waited = (self._waited or 0.0) + seconds
        if seconds is not None:
            self.batches += 1
        if self.phases is not None:
            if counts:
                self.phases.begin_forward()
            else:
                self.phases.cancel()

    def settle(self) -> None:
        phases, self.phases = self.phases, None
        if phases is not None:
            phases.close()
        if self._idle is not None:
            self._idle.collect()

    @property
    def seconds(self) -> float | None:
        """The total so far, or None if no wait has been timed."""
        return self._waited if self._idle is None else (self._waited or 0.0) + self._idle.seconds


class _IdleTimer:
    """Times how long a CUDA device had nothing to do while the host fetched a batch.

    The host's own wait says nothing, as the host may be far ahead of the device. So one CUDA event is recorded before
    the fetch and one after it. The device passes the two back to back, unless it has run out of work.
    """

    # A measurement costs about 15 microseconds. Of steps shorter than this, only some are measured.
    _SECONDS_BETWEEN = 0.004
    _MOST_PENDING = 1024

    def __init__(self, device: Any, clock: Callable[[], float]) -> None:
        self.seconds, self._clock = 0.0, clock
        self._device, self._backend = device, devices.mailboxes["cuda"].backend
        self._open: tuple[Any, Any, Any] | None = None
        self._pending: deque[tuple[Any, Any, float, float]] = deque()
        self._spare: list[tuple[Any, Any]] = []
        self._unmeasured = 0.0
        self._measured_at = -math.inf

    def begin(self) -> bool:
        """Start timing a fetch. Returns False if the device has faulted."""
        if 0 <= (now := self._clock()) - self._measured_at < self._SECONDS_BETWEEN and self._open is None:
            return True
        self.collect()
        try:
            if len(self._pending) < self._MOST_PENDING and not self._backend.is_capturing():
                events = self._spare.pop() if self._spare else (self._backend.new_event(), self._backend.new_event())
                self._open = (*events, self._backend.stream(self._device))
                events[0].record(self._open[2])
        except RuntimeError:  # a fault of the device is reported with the end
            self._open = None
            return False
        self._measured_at = now
        return True

    def end(self, host_seconds: float | None) -> None:
        """Finish timing a fetch, for which the host waited `host_seconds`. With None, the wait does not count."""
        if self._open is None:
            self._unmeasured += host_seconds or 0.0
            return
        (before, after, stream), self._open = self._open, None
        with contextlib.suppress(RuntimeError):
            if host_seconds is not None and not self._backend.is_capturing():
                after.record(stream)
                self._pending.append((before, after, host_seconds, self._unmeasured))
                self._unmeasured = 0.0
                return
        self._spare.append((before, after))

    def collect(self) -> None:
        """Add up the measurements that have finished.

        For a fetch that was not measured, the device is assumed to have been idle for the same share of the host's wait
        as in the next measured fetch.
        """
        with contextlib.suppress(RuntimeError):
            while self._pending and not self._backend.is_capturing() and self._pending[0][1].query():
                before, after, host_seconds, unmeasured = self._pending.popleft()
                idle = before.elapsed_time(after) / 1000
                self.seconds += idle + (unmeasured * min(1.0, idle / host_seconds) if host_seconds else 0.0)
                self._spare.append((before, after))
