"""The two things that a run's account needs, and that the times of its events do not show."""

from collections.abc import Callable

from eventbus._monitor.waits import Waits
from eventbus._record.opening import Opened


class Timings:
    def __init__(self, clock: Callable[[], float], waits: Waits, opened: Opened) -> None:
        self._clock, self._waits = clock, waits
        self._left_out = 0.0
        self._saving_since: tuple[int, float] | None = None
        self.place(opened)

    def place(self, opened: Opened) -> None:
        self.waits_count_from = max(opened.start.step + 1, opened.past.reached if opened.past else 0)
        """The waits before this step belong to starting, or to repeated steps."""

    def leave_out_waits(self) -> None:
        self._left_out = self._waits.seconds or 0.0

    def data_wait_seconds(self) -> float | None:
        """Safe on any thread."""
        seconds = self._waits.seconds
        return None if seconds is None else max(0.0, seconds - self._left_out)

    def begin_checkpoint(self, step: int) -> None:
        self._saving_since = step, self._clock()

    def end_checkpoint(self, step: int) -> dict[str, float | None]:
        """The fields for its event. A beginning at another step was that of a save which was never reported."""
        since, self._saving_since = self._saving_since, None
        seconds = max(0.0, self._clock() - since[1]) if since is not None and since[0] == step else None
        return {"seconds": seconds, "data_wait_seconds": self.data_wait_seconds()}
