"""Decides when an attempt is written, and whether into its run's folder or beside it.

TensorBoard forgets a tag's later points when it meets an earlier one. So an attempt from an earlier checkpoint may add
no point to the run's folder until it makes a step, and with that replaces those later points.
"""

from collections.abc import Sequence
from dataclasses import replace

from eventbus import RunState
from eventbus import events as ev
from eventbus.extending import Rows
from eventbus.sinks.tensorboard.folders import Board, Place, side_folder
from eventbus.sinks.tensorboard.run import RunWriter
from eventbus.sinks.tensorboard.superseded import last_step


class Attempt:
    def __init__(self, board: Board, *, keras: bool) -> None:
        self._board, self._keras = board, keras
        self._held: list[ev.Event | Rows] = []
        self._place: Place | None = None
        self._writer: RunWriter | None = None
        self._unwritten: object = None

    def write(self, events: Sequence[ev.Event | Rows], state: RunState, *, is_last: bool) -> None:
        if events is not self._unwritten:  # otherwise it is a second try
            if self._unwritten is not None:  # the bus has given up on those
                self._held = []
                if self._writer is not None:
                    self._writer.discard()
            self._held += events
        self._unwritten = events
        if is_last or not state.start.awaits_step:
            place = self._place = self._place or self._board.place(state)
            if place.earlier and not (self._writer and self._writer.has_steps):
                self._set_early_events_aside(place, state)
            self._writer = self._writer or self._open(place, state, is_last=is_last)
        if self._writer is not None:
            held, self._held = self._held, []
            self._writer.write(held, state)
        self._unwritten = None

    def _set_early_events_aside(self, place: Place, state: RunState) -> None:
        """An attempt that learns its step late may have reported at step 0 until then."""
        start = state.start
        events: list[ev.Event] = []
        for item in self._held:
            if isinstance(item, Rows):
                events.extend(item.events())
            else:
                events.append(item)
        if early := [event for event in events if event.step < start.step and event.__traits__.measures]:
            writer = RunWriter(place, side_folder(place.home, early[0].step), start, keras=self._keras)
            writer.write(early, replace(state, step=start.step, end=None))
        kept = [event for event in events if event.step >= start.step or not event.__traits__.measures]
        self._held = [each.model_copy(update={"step": start.step}) if each.step < start.step else each for each in kept]

    def _open(self, place: Place, state: RunState, *, is_last: bool) -> RunWriter | None:
        start = state.start
        has_steps = state.trains and state.step > start.step
        reached = 0 if has_steps else max(map(last_step, place.earlier.values()), default=0)
        if reached <= start.step:
            return RunWriter(place, place.home, start, keras=self._keras)
        if any(isinstance(event, Rows) or event.__traits__.measures for event in self._held):
            return RunWriter(place, side_folder(place.home, start.step), start, keras=self._keras)
        if not is_last:
            return None
        # It ended while starting. Only its texts are of use, and those can go after the run's last step.
        self._held = [event for event in self._held if not isinstance(event, ev.SystemStats)]
        return RunWriter(place, place.home, start, keras=self._keras, texts_after=reached)
