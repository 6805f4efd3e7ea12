"""The best value of the monitored metric, now and as of any step that a resume may go back to."""

import math
from collections.abc import Sequence

from eventbus._state.snapshot import Best

_MOST_RECORDS = 4000


class Records:
    """Each value that was the best so far.

    When there are too many, only the recent ones are kept, and those that were the best at a checkpoint or an
    evaluation (a "landmark").
    """

    def __init__(self, sign: float = 1.0) -> None:
        self.sign = sign  # -1 when higher is better
        # Plain tuples, which the garbage collector stops tracking.
        self.kept: list[tuple[str, float, int, int | None]] = []
        self.landmarks: set[int] = set()

    @property
    def best(self) -> Best | None:
        return Best(*self.kept[-1]) if self.kept else None

    def compete(self, name: str, steps: Sequence[int], values: Sequence[float], epoch: int | None) -> None:
        records, sign = self.kept, self.sign
        to_beat = records[-1][1] * sign if records else math.inf
        for step, value in zip(steps, values, strict=True):
            if -math.inf < value * sign < to_beat:
                to_beat = value * sign
                records.append((name, value, step, epoch))
        if len(records) > _MOST_RECORDS:
            old, recent = records[: -_MOST_RECORDS // 4], records[-_MOST_RECORDS // 4 :]
            self.kept = [each for each in old if each[2] in self.landmarks][-_MOST_RECORDS // 2 :] + recent
            self.landmarks &= {each[2] for each in self.kept}

    def mark_landmark(self) -> None:
        """Protect the current best from trimming.

        Call this at a checkpoint or a result, where a resume is likely to start.
        """
        if self.kept:
            self.landmarks.add(self.kept[-1][2])

    def prepend(self, earlier: "Records", step: int) -> None:
        own, self.kept = self.kept, []
        kept = [each for each in earlier.kept if each[2] <= step]
        for name, value, at, epoch in [*kept, *own]:
            self.compete(name, [at], [value], epoch)
        self.landmarks |= earlier.landmarks
