"""Counts that the training thread keeps: time spent waiting for data, and samples, tokens and FLOPs."""

import contextlib
import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from eventbus._capture import devices
from eventbus._capture.deferred import Captured
from eventbus._capture.means import Sums
from eventbus._monitor.gpu import peak_tflops


class Work:
    def __init__(self, clock: Callable[[], float], run_devices: devices.Devices, peak_tflops: float | None) -> None:
        self._clock, self._devices, self._peak_tflops = clock, run_devices, peak_tflops
        self._counts, self._estimates = Sums(), Sums()
        self._waited: float | None = None
        self._waiting_since: float | None = None
        self._idle: _IdleTimer | None = None
        self._is_on_device = False
        self.start = self.mark()

    def begin_wait(self) -> None:
        if self._idle is None and (device := self._devices.cuda()) is not None:
            self._idle = _IdleTimer(device, self._clock)
        self._is_on_device = self._idle is not None and self._idle.begin()
        self._waiting_since = self._clock()

    def end_wait(self, *, counts: bool) -> None:
        since, self._waiting_since = self._waiting_since, None
        seconds = max(0.0, self._clock() - since) if since is not None and counts else None
        if self._is_on_device and self._idle is not None:
            self._idle.end(seconds)
        elif seconds is not None:
            self._waited = (self._waited or 0.0) + seconds

    def settle(self) -> None:
        if self._idle is not None:
            self._idle.collect()

    def count(self, counts: Captured, *, is_estimate: bool) -> None:
        (self._estimates if is_estimate else self._counts).add(counts)

    def mark(self) -> dict[str, float]:
        """The time and the totals so far. Each total has the name of the rate that `rates` computes from it."""
        counts = {**self._estimates.so_far(), **self._counts.so_far()}
        totals = {f"{name}_per_second": total for name, total in counts.items()}
        if self._waited is not None or self._idle is not None:
            totals["data_wait_percent"] = 100 * ((self._waited or 0.0) + (self._idle.seconds if self._idle else 0.0))
        return {"time": self._clock(), **totals}

    def rates(self, earlier: Mapping[str, float], later: Mapping[str, float]) -> dict[str, float]:
        seconds = later["time"] - earlier["time"]
        found = {
            name: (later[name] - earlier.get(name, 0.0)) / seconds for name in later if name != "time" and seconds > 0
        }
        if "data_wait_percent" in found:  # a long wait is counted when it ends
            found["data_wait_percent"] = min(found["data_wait_percent"], 100.0)
        if "flops_per_second" in found:
            found["tflops_per_second"] = found.pop("flops_per_second") / 1e12
            if peak := self._peak_tflops or peak_tflops():
                found["mfu_percent"] = 100 * found["tflops_per_second"] / peak
        return found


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
