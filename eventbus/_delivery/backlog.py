"""One sink's bounded queue."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from eventbus import events as ev
from eventbus._state.snapshot import RunState

# In units of a step with a few metrics, about 1 KB: five minutes at 100 steps a second.
CAPACITY = 30_000
BATCH_SIZE = 4096
MOST_UNMERGED = 256

_PER_STEP = (ev.Step, ev.Log, ev.EvalStep, ev.PredictStep, ev.SystemStats)
_OCCASIONAL = (ev.Image, ev.Matrix, ev.Sample, ev.Message, ev.Checkpoint)
_BRACKETS = (ev.EvalStart, ev.PredictStart, ev.EpochStart, ev.EpochEnd, ev.EvalEnd, ev.PredictEnd, ev.Alert)
_SHEDDING_ORDER = (_PER_STEP, _OCCASIONAL, _BRACKETS, (ev.Event,))
_STATE_SIZE = 20


def size_of(events: Sequence[Any]) -> int:
    size = len(events)
    for event in events:
        kind = type(event)
        if kind is ev.Step or kind is ev.Log:
            size += len(event.metrics) >> 4
        elif kind is ev.Image:
            size += len(event.png) >> 10
        elif kind is ev.Matrix:
            size += sum(map(len, event.values)) >> 5
        elif kind is ev.Message:
            size += len(event.text) >> 10
    return size


@dataclass
class Batch:
    """The arguments of one `Sink.write`."""

    events: list[ev.Event]
    state: RunState
    size: int


class Backlog:
    """Batches in order. Not thread-safe: its worker holds the lock."""

    def __init__(self, *, merges: bool) -> None:
        self.batches: deque[Batch] = deque()
        self.size = 0
        self._merges = merges

    def put(self, events: list[ev.Event], state: RunState) -> None:
        size = size_of(events)
        self.size += size
        last = self.batches[-1] if self.batches else None
        if self._merges and not events:  # runs that take turns must not queue up their states
            last = next((batch for batch in reversed(self.batches) if batch.state.run == state.run), None)
        if last is not None and last.state.run == state.run and last.state.end is None and self._joins(last, events):
            last.events += events
            last.state, last.size = state, last.size + size
        else:
            self.batches.append(Batch(list(events), state, size + _STATE_SIZE))
            self.size += _STATE_SIZE

    def _joins(self, last: Batch, events: list[ev.Event]) -> bool:
        if events and isinstance(events[0], ev.RunStart):
            return False
        if not self._merges and len(self.batches) <= MOST_UNMERGED:
            return False
        return not (events and last.events) or last.size < BATCH_SIZE

    def take(self) -> Batch:
        batch = self.batches.popleft()
        self.size -= batch.size
        return batch

    def shed(self) -> int:
        """Make room by dropping the oldest of the least important events. Returns how many."""
        dropped = 0
        for kinds in _SHEDDING_ORDER:
            batches, self.batches = self.batches, deque()
            excess, self.size = self.size - CAPACITY * 3 // 4, 0
            for batch in batches:
                if excess > 0:
                    kept = [event for event in batch.events if not isinstance(event, kinds)]
                    dropped += len(batch.events) - len(kept)
                    excess -= batch.size - (size_of(kept) + _STATE_SIZE if kept else 0)
                    batch.events = kept
                if batch.events or batch is batches[-1]:
                    self.put(batch.events, batch.state)
            if self.size <= CAPACITY * 3 // 4:
                break
        return dropped
