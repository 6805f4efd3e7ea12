"""A bus's workers, taken together."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from time import monotonic

from eventbus._bus.context import SinkContext
from eventbus._bus.handlers import Handlers
from eventbus._bus.inbox import Drain
from eventbus._bus.sink import Sink
from eventbus._bus.worker import Worker
from eventbus._state.rows import Item
from eventbus._state.snapshot import RunState
from eventbus._support.text import error_text
from eventbus._support.warn import warn

_SHORTEST_ROUND_SECONDS, _LONGEST_ROUND_SECONDS = 0.1, 1.0


def open_sinks(sinks: Iterable[Sink], context: SinkContext, *, strict: bool, lossless: bool = False) -> list[Worker]:
    """Open the sinks on the calling thread, as `Sink.open` promises, and start a worker for each."""
    workers: list[Worker] = []
    for sink in sinks:
        object.__setattr__(sink, "bus_context", context)  # also on a frozen dataclass
        try:
            sink.open()
        except Exception as error:
            if strict or isinstance(error, ImportError):
                for worker in workers:
                    worker.stop(monotonic())
                raise
            warn(f"{type(sink).__name__} could not open, and training goes on without it: {error_text(error)}")
        else:
            workers.append(Worker(sink, lossless=lossless, retries=not (lossless and strict)))
    return workers


class Outlets:
    """Sends to, drains and closes all the workers. Used on the publisher's thread."""

    def __init__(self, is_hurried: Callable[[], bool] = lambda: False) -> None:
        self.workers: tuple[Worker, ...] = ()
        self._is_hurried = is_hurried

    def add(self, workers: Sequence[Worker]) -> None:
        self.workers += tuple(workers)

    def round_seconds(self) -> float:
        """The time between deliveries.

        It is as long as the most eager sink allows, since waking a thread costs far more than an event.
        """
        eager = min((worker.sink.min_interval for worker in self.workers), default=math.inf)
        return min(max(eager, _SHORTEST_ROUND_SECONDS), _LONGEST_ROUND_SECONDS)

    def next_snapshot_time(self, time: float) -> float:
        intervals = (worker.sink.snapshot_seconds for worker in self.workers)
        return min(((time // every + 1) * every for every in intervals if every), default=math.inf)

    def lost(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for worker in self.workers:
            counts[worker.writer.name] += worker.writer.shed + worker.writer.failed
        return dict(+counts)

    def send(self, items: list[Item], state: RunState, wanted_by: Callable[[Sink], bool]) -> None:
        for worker in self.workers:
            if wanted_by(worker.sink):
                worker.put(items, state, self._is_hurried)

    def drain(self, only: Callable[[Sink], bool] | None = None) -> list[Drain]:
        return [each.drain() for each in self.workers if only is None or (only(each.sink) and not each.is_stuck)]

    def close(self, deadline: float, seconds: float) -> None:
        """Wait for the sinks to finish, and say what each has missed. `seconds` is the time that they were given."""
        for worker in self.workers:
            worker.stop(deadline)
        for worker in self.workers:
            worker.done.wait(deadline)
        for worker in self.workers:
            writer = worker.writer
            missed = writer.shed + writer.failed + worker.undelivered()
            if not worker.done.is_open:
                warn(f"{writer.name} did not finish within {seconds:g} s, and missed {missed:,} events")
            elif writer.shed or (writer.failed and worker.sink.is_durable):
                cause = "could not keep up" if writer.shed else "could not write"
                warn(f"{writer.name} missed {missed:,} events because it {cause}")

    def take_error(self) -> BaseException | None:
        """Return and clear the first error that a sink or handler raised."""
        for worker in self.workers:
            source = worker.sink if isinstance(worker.sink, Handlers) else worker.writer
            error, source.first_error = source.first_error, None
            if error is not None:
                return error
        return None
