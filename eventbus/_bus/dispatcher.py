"""Turns what was left in the inbox into events and rows, once its values have arrived.

What an entry holds depends on its first item:

    a Layout        a packed row, a tuple of its cells, or a `LateRow`
    Event           an event that is complete
    Request         a request
    Command         a function to call here, since only this thread changes the state of delivery
    anything else   a function that builds an event, and the fields to give it
"""

import math
from collections import deque
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any, NamedTuple

from eventbus import events as ev
from eventbus._bus.arrivals import Arrivals
from eventbus._bus.gates import Gates
from eventbus._bus.inbox import WAKING_BYTES, Inbox, Request
from eventbus._bus.outlets import Outlets
from eventbus._bus.publisher import Publisher
from eventbus._bus.results import Results, result_part
from eventbus._capture.deferred import Captured, Deferred, LateMetrics, arrived
from eventbus._state.rows import NAME_BYTES, WEIGHT_OF, Block, Layout, block_of, shared_layout
from eventbus._support.text import error_text
from eventbus._support.threads import start_thread
from eventbus._support.warn import WarnOnce, say_unsaid

_BLOCK_BYTES = WAKING_BYTES * 5 // 4  # so that one waking makes one block
_MOST_WAITING_BYTES = 128 * 2**20
_FULL_PATIENCE_SECONDS = 10.0
_POLL_SECONDS = 0.02
_POLLING_OUTLASTS_SECONDS = 2.0
_REMARKS_WAIT_SECONDS = 1.0


class Command:
    """Marks an entry that is a function to call."""


class LateRow(NamedTuple):
    """A row whose names and values are known once its metrics have arrived."""

    time: float
    step: int
    metrics: Captured
    weights: dict[str, float] | None = None
    """For the mean over the ranks. They are complete once the metrics are, and the run's gate takes them out again."""


class Dispatcher:
    def __init__(
        self, inbox: Inbox, publisher: Publisher, outlets: Outlets, clock: Callable[[], float], close_seconds: float
    ):
        self.first_error: BaseException | None = None
        self._inbox, self._publisher, self._outlets = inbox, publisher, outlets
        self._clock, self._close_seconds = clock, close_seconds
        self.gates = Gates(publisher.add, publisher.publish)
        self._arrivals, self._results = Arrivals(), Results(self.gates.add)
        self._waiting: deque[Any] = deque()
        self._waiting_bytes = 0
        self._full_since = math.inf
        self._layouts: list[Layout] = []
        self._rows: list[bytes] = []
        self._rows_bytes = 0
        self._saw_device_at = -math.inf
        self._remarks_since: dict[int, float] = {}
        self._closed_by: Request | None = None
        self._warn = WarnOnce()
        start_thread("dispatcher", self._run)

    def _run(self) -> None:
        round_at = monotonic() + self._round_seconds()
        while self._closed_by is None:
            is_woken = self._take_entries(min(round_at, self._results.due_at))
            self._dispatch()
            if monotonic() >= self._results.due_at:
                self._guarded(self._publish_rows)
                self._guarded(self._results.release)
                is_woken = True
            if self._closed_by is None and (is_woken or monotonic() >= round_at):
                self._guarded(self._end_round)
                round_at = monotonic() + self._round_seconds()

    def _round_seconds(self) -> float:
        return min(self._outlets.round_seconds(), self.gates.round_seconds)

    def _take_entries(self, round_at: float) -> bool:
        """Returns whether somebody asked for them to be handled now."""
        if self._waiting_bytes >= _MOST_WAITING_BYTES:
            # The inbox now fills, and holds its senders back until the device has caught up.
            self._full_since = min(self._full_since, monotonic())
            sleep(_POLL_SECONDS)
            return False
        self._full_since = math.inf
        self._inbox.is_polled = monotonic() - self._saw_device_at < _POLLING_OUTLASTS_SECONDS
        entries, is_woken = self._inbox.take(_POLL_SECONDS if self._inbox.is_polled else round_at - monotonic())
        self._waiting += entries
        self._waiting_bytes += sum(entries[2::3])
        return is_woken

    def _end_round(self) -> None:
        self._publish_rows()
        self.gates.release()
        if self._waiting:
            self._let_remarks_overtake()
        # While events wait for a device, the run is making no progress, however many more the training thread queues.
        self._tell_sinks(lambda: bool(self._waiting) or self._inbox.is_empty())
        say_unsaid()

    def _tell_sinks(self, is_caught_up: Callable[[], bool]) -> None:
        self._publisher.end_round(is_caught_up, is_held_up=self.gates.are_holding)

    def _dispatch(self) -> None:
        waiting, take, lags = self._waiting, self._waiting.popleft, self._arrivals.lags
        while waiting and self._closed_by is None:
            how, what, size = take(), take(), take()
            try:
                if type(what) is tuple:
                    what = how.pack(*what)
                if type(what) is bytes and not lags:
                    self._add_row(how, what, size)
                    if waiting and waiting[0] is how and type(waiting[1]) is tuple:
                        self._add_alike(how)
                elif not self._handle(how, what):
                    waiting.extendleft((size, what, how))
                    return
            except Exception as error:
                self._report(error)
            self._waiting_bytes -= size

    def _handle(self, how: Any, what: Any) -> bool:
        """Returns False if the entry has to wait for its device."""
        if type(how) is Layout:
            return self._add_late_row(how, what)
        if how is ev.Event and type(what) in (ev.Step, ev.Log):
            block = block_of([what])
            self._add_row(block.layouts[0], block.data[0], block.layouts[0].row_bytes)
            return True
        if how is not ev.Event and how is not Request and how is not Command:
            return self._build(how, what)
        self._publish_rows()
        self._results.release()
        if how is ev.Event:
            self.gates.add(what)
        elif how is Request:
            self._answer(what)
        else:
            what()
        return True

    def _add_row(self, layout: Layout, row: bytes, size: int) -> None:
        if self._rows_bytes >= _BLOCK_BYTES or (self._rows and layout.run != self._layouts[-1].run):
            self._publish_rows()
        if self._rows and layout is not self._layouts[-1] and layout not in self._layouts[-8:]:
            size += NAME_BYTES * len(layout.names)
        self._layouts.append(layout)
        self._rows.append(row)
        self._rows_bytes += size

    def _add_alike(self, layout: Layout) -> None:
        """Take the next tuples of the same layout with fewer checks. A quick loop sends little else."""
        waiting, take, pack = self._waiting, self._waiting.popleft, layout.pack
        rows: list[bytes] = []
        for _ in range(min(len(waiting) // 3, (_BLOCK_BYTES - self._rows_bytes) // layout.row_bytes)):
            if waiting[0] is not layout or type(waiting[1]) is not tuple:
                break
            _, cells, _ = take(), take(), take()
            rows.append(pack(*cells))
        self._rows += rows
        self._layouts += [layout] * len(rows)
        self._rows_bytes += len(rows) * layout.row_bytes
        self._waiting_bytes -= len(rows) * layout.row_bytes

    def _publish_rows(self) -> None:
        if self._rows:
            block, self._layouts, self._rows, self._rows_bytes = Block(self._layouts, self._rows), [], [], 0
            self._results.add(block)

    def _add_late_row(self, layout: Layout, row: LateRow | bytes) -> bool:
        time, step, *values = layout.unpack(row) if isinstance(row, bytes) else row[:2]
        if self._arrivals.never_happened(layout.run, step, is_step=layout.kind is ev.Step):
            return True
        if isinstance(row, LateRow):
            if isinstance(row.metrics, LateMetrics) and not self._may_go_on(layout.run, step, [row.metrics]):
                return False
            metrics = arrived(row.metrics)
            if row.weights is not None:
                metrics |= {WEIGHT_OF + name: weight for name, weight in row.weights.items()}
            layout = shared_layout(layout.kind, layout.run, layout.epoch, layout.rank, tuple(metrics), layout.totals)
            values = list(metrics.values())
        self._add_row(layout, layout.pack(self._arrivals.time_of(layout.run, time), step, *values), layout.row_bytes)
        return True

    def _build(self, build: Callable[..., ev.Event], fields: dict[str, Any]) -> bool:
        run, step = fields["run"], fields["step"]
        if build is not ev.RunEnd and not _is_remark(build) and self._arrivals.never_happened(run, step, is_step=False):
            return True
        late = {name: value for name, value in fields.items() if isinstance(value, Deferred)}
        if late and not self._may_go_on(run, step, list(late.values())):
            return False
        # Metrics may be partial, but an event whose array is missing is dropped.
        if all(isinstance(value, LateMetrics) or value.ready() for value in late.values()):
            fields.update({name: value.read() for name, value in late.items()})
            self._arrivals.retime(build, fields)
            event = build(**fields)
            self._publish_rows()
            if build is result_part and type(event) is ev.EvalEnd:
                self._results.add_part(event)
                return True
            if type(event) is ev.RunEnd:
                for each in self._arrivals.last_events(event):
                    self._results.add(each)
            else:
                self._results.add(event)
        return True

    def _may_go_on(self, run: str, step: int, values: list[Deferred[Any]]) -> bool:
        """Whether these values have arrived, or have been given up on."""
        now, self._saw_device_at = self._clock(), monotonic()
        if not (missing := [value for value in values if not value.ready()]):
            return True
        requests = self._inbox.open_requests()
        own = next((request for request in requests if request.abandoned_run == run), None)
        is_overdue = any(monotonic() >= request.give_up_at for request in requests)
        if own is None and not is_overdue and not self._is_out_of_room(run):
            self._arrivals.note_waiting(run, now)
            return False
        self._arrivals.give_up_on(run, step, missing, own)
        return True

    def _is_out_of_room(self, run: str) -> bool:
        """A device that does not deliver holds the senders back once, and not for long."""
        if self._waiting_bytes < _MOST_WAITING_BYTES:
            return False
        return self._arrivals.has_given_up(run) or monotonic() - self._full_since >= _FULL_PATIENCE_SECONDS

    def _let_remarks_overtake(self) -> None:
        """Move alerts and messages that have waited for a moment ahead of the events that still wait for a device."""
        entries, now = list(self._waiting), monotonic()
        places = [at for at in range(0, len(entries), 3) if _holds_a_remark(entries[at], entries[at + 1])]
        since = self._remarks_since = {
            id(entries[at + 1]): self._remarks_since.get(id(entries[at + 1]), now) for at in places
        }
        overdue = [at for at in places if now - since[id(entries[at + 1])] >= _REMARKS_WAIT_SECONDS]
        if overdue:
            leaving = {at + offset for at in overdue for offset in range(3)}
            self._waiting.clear()
            self._waiting += (entries[at] for at in sorted(range(len(entries)), key=lambda at: at not in leaving))
            self._dispatch()

    def _answer(self, request: Request) -> None:
        try:
            if (seconds := request.ranks_seconds) is not None:
                self._guarded(lambda: self.gates.flush(min(seconds, self._close_seconds / 2)))
            if request.closes:
                self._guarded(self.gates.close)
            self._guarded(lambda: self._tell_sinks(lambda: not self._waiting and self._inbox.is_empty()))
            if request.closes:
                self._closed_by = request
                self._guarded(self._publisher.abandon_all)
                self._outlets.close(request.deadline, self._close_seconds)
            else:
                request.drains = self._outlets.drain(request.only)
        finally:
            if request.closes:
                for each in self._inbox.open_requests():
                    each.reached.open()
            request.reached.open()
            self._inbox.open_requests()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self._report(error)

    def _report(self, error: Exception) -> None:
        self.first_error = self.first_error or error
        self._warn(type(error), f"an event could not be recorded: {error_text(error)}")


def _holds_a_remark(how: object, what: object) -> bool:
    if how is ev.Event:
        return _is_remark(what)
    return _is_remark(how)


def _is_remark(kind: object) -> bool:
    return bool(getattr(kind, "__traits__", ev.Traits()).is_remark)
