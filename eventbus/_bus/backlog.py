"""One sink's queue, bounded by size."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass

from eventbus._state.rows import Item, count_events
from eventbus._state.snapshot import RunState
from eventbus.events import Priority, RunStart

CAPACITY_BYTES = 30 * 2**20  # five minutes of a run with a few metrics and 100 steps a second
BATCH_BYTES = 2 * 2**20
MOST_UNMERGED = 256


def size_of(items: Iterable[Item]) -> int:
    return sum(item.__queued_bytes__() for item in items)


def _state_size(state: RunState) -> int:
    return 20_000 + 64 * len(state.training)


@dataclass
class Batch:
    """The arguments of one `Sink.write`."""

    items: list[Item]
    state: RunState
    size: int


class Backlog:
    """Batches in order. Not thread-safe: its worker holds the lock."""

    def __init__(self, *, merges: bool) -> None:
        self.batches: deque[Batch] = deque()
        self.size = 0
        self._merges = merges

    def put(self, items: list[Item], state: RunState) -> None:
        size = size_of(items)
        last = self.batches[-1] if self.batches else None
        if self._merges and not items:  # keep one state for each run, even when several runs take turns
            last = next((batch for batch in reversed(self.batches) if batch.state.run == state.run), None)
        if last is not None and last.state.run == state.run and last.state.end is None and self._joins(last, items):
            last.items += items
            last.state, last.size = state, last.size + size
        else:
            size += _state_size(state)
            self.batches.append(Batch(list(items), state, size))
        self.size += size

    def _joins(self, last: Batch, items: list[Item]) -> bool:
        if items and type(items[0]) is RunStart:
            return False
        if not self._merges and len(self.batches) <= MOST_UNMERGED:
            return False
        return not (items and last.items) or last.size < BATCH_BYTES

    def take(self) -> Batch:
        batch = self.batches.popleft()
        self.size -= batch.size
        return batch

    def shed(self) -> Counter[str]:
        """Make room by dropping the oldest of the least important events. Returns how many, by run."""
        dropped: Counter[str] = Counter()
        for priority in Priority:
            batches, self.batches = self.batches, deque()
            excess, self.size = self.size - CAPACITY_BYTES * 3 // 4, 0
            for batch in batches:
                if excess > 0:
                    kept = [item for item in batch.items if item.__traits__.priority > priority]
                    dropped[batch.state.run] += count_events(batch.items) - count_events(kept)
                    excess -= batch.size - (size_of(kept) + _state_size(batch.state) if kept else 0)
                    batch.items = kept
                if batch.items or batch is batches[-1]:
                    self.put(batch.items, batch.state)
            if self.size <= CAPACITY_BYTES * 3 // 4:
                break
        return dropped
