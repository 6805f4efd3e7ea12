"""Keeps an attempt's position, and queues what it reports with that position on it.

It only captures and queues. Events are built and checked on the dispatcher's thread.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from eventbus import events as ev
from eventbus._bus.channel import Channel
from eventbus._bus.dispatcher import LateRow
from eventbus._capture.deferred import Captured, merged, reason_for
from eventbus._capture.devices import Devices
from eventbus._capture.means import WEIGHT, Means, Sums
from eventbus._capture.pictures import build_matrix, capture_matrix
from eventbus._capture.values import MATRIX_MARK, MetricReader, plain_types, quick_readers
from eventbus._run.weights import as_metrics
from eventbus._state.rows import Layout, shared_layout
from eventbus._support.fields import EVENT_BYTES, bytes_of
from eventbus._support.warn import WarnOnce

_SECONDS_BETWEEN_CHORES = 1.0
_MOST_LAYOUTS = 32
_FEW_METRICS = 8
_MOST_LOGS_BEFORE_A_STEP = 100


class Sender:
    def __init__(self, channel: Channel, start: ev.RunStart, chores: Callable[[], None]) -> None:
        """`chores` is called at a step now and then, for what only the training thread may do."""
        self.run, self.rank, self.step = start.run, start.rank, start.step
        self.epoch: int | None = None
        self.totals = self._told_totals = ev.Totals(steps=start.total_steps)
        self.is_open = True
        self.has_peers = start.world_size > 1
        self.last_time = start.time
        """The time of the last report that was not a step."""
        self.devices = Devices()
        self.read = MetricReader(self.devices, self.hold_matrix)
        self.warn = WarnOnce()
        self.clock = channel.clock
        self.before_first_step: Callable[[int], None] | None = None
        """Is called with that step's number, or with 0 for a program that logs on and on and makes none."""
        self._logs = 0
        self._channel, self._put, self._chores = channel, channel.put, chores
        self._means, self._sums = Means(), Sums()
        self._extras: list[Captured] = []
        self._held_matrices: list[dict[str, Any]] = []
        self._in_epoch = False
        self._left_epoch_at: float | None = None
        self._step_layouts: dict[tuple[Any, ...], Layout] = {}
        self._chores_at = -math.inf
        self._quick_until = -math.inf
        """Until this time, a step needs nothing but its own row. Whatever makes that untrue resets it."""

    def advance(self, metrics: Mapping[Any, Any]) -> None:
        """Count one update. This is the hot path: numbers under known names go straight into a row."""
        clock, put = self.clock, self._put  # Python is slow to call an attribute that is no method
        now = clock()
        if now < self._quick_until:
            step = self.step + 1
            try:
                if len(metrics) > _FEW_METRICS and plain_types.issuperset(map(type, metrics.values())):
                    layout = self._step_layouts[tuple(metrics)]
                    row: bytes | tuple[float, ...] = layout.pack(now, step, *metrics.values())
                else:
                    # After a wait for the device the caches are cold, and packing would cost about as much as this
                    # whole loop. So the dispatcher packs the row.
                    names, cells = [], [now, step]
                    for name in metrics:
                        value = metrics[name]
                        names.append(name)
                        cells.append(value if type(value) is float else float(quick_readers[type(value)](value)))
                    layout, row = self._step_layouts[tuple(names)], tuple(cells)
            except Exception:  # such as new names, a value on a device, or one that is no number
                pass
            else:
                self.step = step
                put(layout, row, layout.row_bytes)
                return
        self._advance_in_full(metrics, now)

    def _advance_in_full(self, metrics: Mapping[Any, Any], now: float) -> None:
        self._tell_first_step(self.step + 1)
        if self._left_epoch_at is not None:
            self.end_epoch()
        own = captured = self.read(metrics)
        is_quick = not (self._means or self._sums or self._extras or self._held_matrices or self.devices.has_unripe)
        weights = self._means.weights if self.has_peers and self._means else None
        if not is_quick:
            captured = merged(*self._take_added(), own, *self._extras)
            self._extras = []
        totals, self._told_totals = None if self.totals is self._told_totals else self.totals, self.totals
        self.step += 1
        count = len(captured if isinstance(captured, dict) else metrics)
        layout = self._put_row(ev.Step, now, self.step, captured, count, totals, weights)
        self.devices.count_batch()
        self.emit_matrices()
        if not 0 < self._chores_at - now <= _SECONDS_BETWEEN_CHORES:
            self._chores_at = now + _SECONDS_BETWEEN_CHORES
            self._chores()
        if is_quick and isinstance(own, dict) and totals is None and self.is_open:
            self._allow_quick(layout, tuple(metrics))

    def _tell_first_step(self, step: int) -> None:
        if (before := self.before_first_step) is not None:
            self.before_first_step = None
            before(step)

    def _allow_quick(self, layout: Layout, names: tuple[Any, ...]) -> None:
        if layout.names == names and MATRIX_MARK not in "\0".join(names):
            if len(self._step_layouts) >= _MOST_LAYOUTS:
                self._step_layouts.clear()
            self._step_layouts[names], self._quick_until = layout, self._chores_at

    def _take_added(self) -> list[Captured]:
        added = [each.captured() for each in (self._sums, self._means) if each]
        if added:
            self._means, self._sums = Means(), Sums()
        return added

    def _put_row(
        self,
        kind: type[ev.Step | ev.Log],
        time: float,
        step: int,
        metrics: Captured,
        count: int,
        totals: ev.Totals | None = None,
        weights: dict[str, float] | None = None,
    ) -> Layout:
        names = tuple(metrics) if isinstance(metrics, dict) and weights is None else ()
        layout = shared_layout(kind, self.run, self.epoch, self.rank, names, totals)
        if isinstance(metrics, dict) and weights is None:
            self._put(layout, layout.pack(time, step, *metrics.values()), layout.row_bytes)
        else:
            self._put(layout, LateRow(time, step, metrics, weights), EVENT_BYTES + 64 * count)
            if not isinstance(metrics, dict):
                self._channel.watch_device()
        return layout

    def add_to(self, means: Means, metrics: Mapping[Any, Any], weight: Any) -> None:
        """A weight that cannot be used leaves the batch out: bad data must not end the run."""
        if type(weight) not in plain_types:
            means.add(self.read({**metrics, WEIGHT: weight}), None)
        elif 0 <= weight < math.inf:
            means.add(self.read(metrics), float(weight))
        else:
            self.warn("bad weight", f"batches with a weight such as {weight} are left out of the mean")

    def add(self, metrics: Mapping[Any, Any], weight: Any, *, summed: bool) -> None:
        self._quick_until = -math.inf
        self.add_to(self._sums if summed else self._means, metrics, weight)

    def attach_to_next_step(self, metrics: Mapping[str, Any]) -> None:
        self._quick_until = -math.inf
        self._extras.append(self.read(metrics))

    def with_weights(self, metrics: Mapping[Any, Any], weights: Mapping[str, Any] | None) -> Mapping[Any, Any]:
        return {**metrics, **as_metrics(weights)} if metrics and weights and self.has_peers else metrics

    def log(self, metrics: Mapping[Any, Any], step: int | None = None) -> None:
        if metrics:
            self._logs += 1
        if self._logs == _MOST_LOGS_BEFORE_A_STEP:
            self._tell_first_step(0)
        self._log(self.read(metrics), len(metrics), step)
        self.emit_matrices()

    def log_leftovers(self) -> None:
        """Log the metrics of micro-batches that no step followed, named apart from the last step's own.

        Sums are dropped, since one that lacks shares is no value.
        """
        self._sums, self._means.prefix = Sums(), "unfinished/"
        self._log(merged(*self._take_added()), 1)

    def _log(self, metrics: Captured, count: int, step: int | None = None) -> None:
        if metrics != {}:
            if self._left_epoch_at is not None:
                self.end_epoch()
            self.last_time = self.clock()
            self._put_row(ev.Log, self.last_time, self.step if step is None else step, metrics, count)

    def emit(self, build: Callable[..., ev.Event], **fields: Any) -> None:
        """Queue an event at the current position. Any `metrics` must have come from `read`."""
        traits = getattr(build, "__traits__", ev.Traits())
        if self._left_epoch_at is not None:
            self.end_epoch()
        fields = {**self.place(), **fields}
        self._put(build, fields, bytes_of(fields))
        self._channel.has_news |= traits.priority > ev.Priority.ROUTINE
        if traits.priority >= ev.Priority.RESULT:
            self._channel.wake()
        if not traits.is_remark:
            self.last_time = fields["time"]
            self.emit_matrices()

    def place(self) -> dict[str, Any]:
        return {"run": self.run, "time": self.clock(), "step": self.step, "epoch": self.epoch, "rank": self.rank}

    def hold_matrix(self, name: str, values: Any, cluster: bool = True) -> None:
        """Copy a matrix now. It follows the next event, so that it has the step that it was logged with."""
        self._quick_until = -math.inf
        try:
            self._held_matrices.append(
                {"name": name, "values": capture_matrix(values, self.devices), "cluster": cluster}
            )
        except Exception as error:
            self.warn(("matrix", name), f"matrix {name!r} is skipped, because {reason_for(error)}")

    def emit_matrices(self) -> None:
        if self._held_matrices:
            held, self._held_matrices = self._held_matrices, []
            for fields in held:
                self.emit(build_matrix, **fields)

    def revise_totals(self, changes: Mapping[str, int | None]) -> None:
        if any(getattr(self.totals, name) != value for name, value in changes.items()):
            self.totals, self._quick_until = ev.Totals(**{**dict(self.totals), **changes}), -math.inf

    def start_epoch(self, number: int) -> None:
        self.end_epoch()
        self.epoch, self._in_epoch, self._told_totals, self._step_layouts = number, True, self.totals, {}
        self.emit(ev.EpochStart, totals=self.totals)

    def leave_epoch(self) -> None:
        self._left_epoch_at, self._quick_until = self.clock(), -math.inf

    def end_epoch(self) -> None:
        time, self._left_epoch_at = self._left_epoch_at or self.clock(), None
        if self._in_epoch and self.is_open:
            self._in_epoch = False
            self.emit(ev.EpochEnd, time=time)

    def close(self) -> None:
        self.is_open, self._put, self._left_epoch_at = False, self._ignore, None

    def _ignore(self, how: Any, what: Any, size: int) -> None:
        if not self._channel.is_forked:
            self.warn("ended", "the run has ended, so later calls on it are ignored")
