"""Times this rank's forward and backward passes, so that ranks can be compared.

Nothing is put on the model, where a hook would be compiled, copied and pickled with it. A forward pass lasts from the
arrival of a batch to the call of `torch.autograd.backward`, which is wrapped while a run is timed.
"""

import functools
import math
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from eventbus._capture import devices
from eventbus._capture.compiler import exempt_from_compiler, never_compiled
from eventbus._monitor.store import collectives_started

# This bounds the cost. Timed batches are consecutive, since they differ: only the last of an accumulation waits.
_MOST_TIMED_A_SECOND = 48
_MOST_PENDING = 64


class Passes(NamedTuple):
    """Totals over the batches that were timed."""

    timed: int = 0
    forward: float = 0.0
    backward: float = 0.0
    shared: int = 0
    """How many of the forward passes had a collective in them, and so may have waited for another rank."""


class Phases:
    """Only the training thread calls its methods. Any thread may read `passes`."""

    def __init__(self, clock: Callable[[], float], run_devices: devices.Devices) -> None:
        self.passes = Passes()
        self._clock, self._devices = clock, run_devices
        self._thread = threading.get_ident()
        self._second_began, self._left_to_time = -math.inf, 0
        self._device: Any = None
        self._began: Any = None
        self._collectives: dict[str, int] = {}
        self._pending: deque[tuple[Any, Any, Any, bool]] = deque()

    def begin_forward(self) -> None:
        now = self._clock()
        if not 0 <= now - self._second_began < 1:
            self._second_began, self._left_to_time = now, _MOST_TIMED_A_SECOND
        if not self._left_to_time:
            return
        self._device = self._devices.cuda()
        _wrap_backward()
        self._collect()
        self._collectives = collectives_started()
        self._began = self._mark() if len(self._pending) < _MOST_PENDING else None
        _timing[self._thread] = self

    def cancel(self) -> None:
        """No backward pass has followed the batch."""
        self._began = None

    def close(self) -> None:
        self._began = None
        _timing.pop(self._thread, None)
        if not _timing:
            _unwrap_backward()

    def note_backward(self) -> tuple[Any, Any, bool] | None:
        """Returns what `end_backward` needs, if this batch is being timed."""
        began, self._began = self._began, None
        if began is None:
            return None
        self._left_to_time -= 1
        return began, self._mark(), collectives_started() != self._collectives

    def end_backward(self, began: Any, turned: Any, is_shared: bool) -> None:
        ended = self._mark()
        if turned is None or ended is None:
            return
        if self._device is None:
            self._add(turned - began, ended - turned, is_shared)
        else:
            self._pending.append((began, turned, ended, is_shared))

    def _mark(self) -> Any:
        """The time. On CUDA it is an event, as the host may be far ahead, or None if none can be recorded."""
        if self._device is None:
            return self._clock()
        backend = devices.mailboxes["cuda"].backend
        try:
            if backend.is_capturing():
                return None
            event = backend.new_event()
            event.record(backend.stream(self._device))
        except RuntimeError:  # a fault of the device is reported with the end
            return None
        return event

    def _collect(self) -> None:
        backend = devices.mailboxes["cuda"].backend
        try:
            while self._pending and not backend.is_capturing() and self._pending[0][2].query():
                began, turned, ended, is_shared = self._pending.popleft()
                self._add(began.elapsed_time(turned) / 1000, turned.elapsed_time(ended) / 1000, is_shared)
        except RuntimeError:
            self._pending.clear()

    def _add(self, forward: float, backward: float, is_shared: bool) -> None:
        old = self.passes
        self.passes = Passes(
            old.timed + 1, old.forward + max(0.0, forward), old.backward + max(0.0, backward), old.shared + is_shared
        )


_timing: dict[int, Phases] = {}
"""By training thread."""
_wrapper: Any = None


@never_compiled
def _backward(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    phases = _timing.get(threading.get_ident())
    timed = None if phases is None else phases.note_backward()
    result = original(*args, **kwargs)
    if phases is not None and timed is not None:
        phases.end_backward(*timed)
    return result


def _wrap_backward() -> None:
    global _wrapper
    autograd: Any = sys.modules.get("torch.autograd")
    if _wrapper is None and autograd is not None:
        exempt_from_compiler()
        _wrapper = functools.update_wrapper(functools.partial(_backward, autograd.backward), autograd.backward)
        autograd.backward = _wrapper


def _unwrap_backward() -> None:
    global _wrapper
    autograd: Any = sys.modules.get("torch.autograd")
    if _wrapper is not None and autograd.backward is _wrapper:  # otherwise the program has wrapped ours
        autograd.backward, _wrapper = _wrapper.__wrapped__, None
