"""What a listing needs to know of one attempt: little enough to load for a thousand runs at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from eventbus import events as ev

_MOST_CHECKPOINTS = 500


class Extremes(NamedTuple):
    """A metric's last value, and its lowest and highest finite ones, each with its step."""

    last: float
    last_step: int
    low: float
    low_step: int
    high: float
    high_step: int

    @classmethod
    def of(cls, steps: Sequence[int], values: Sequence[float]) -> "Extremes":
        # `record` can add to an earlier step, so the last value written may not be the last step's.
        last_step = max(steps)
        last = values[-1 if steps[-1] == last_step else -1 - steps[::-1].index(last_step)]
        finite = values if math.isfinite(sum(values)) else list(filter(math.isfinite, values))
        if not finite:
            return cls(last, last_step, math.inf, last_step, -math.inf, last_step)
        low, high = min(finite), max(finite)
        return cls(last, last_step, low, steps[values.index(low)], high, steps[values.index(high)])

    def followed_by(self, later: "Extremes") -> "Extremes":
        last = later if later.last_step >= self.last_step else self
        low, high = later if later.low < self.low else self, later if later.high > self.high else self
        return Extremes(last.last, last.last_step, low.low, low.low_step, high.high, high.high_step)


class Saved(NamedTuple):
    """A checkpoint's step, and the values there by which it can be judged."""

    step: int
    values: dict[str, float]


@dataclass
class Figures:
    config: dict[str, Any]
    total_steps: int | None
    limit: float
    """Measurements after this step are left out, because a later attempt has repeated them."""
    training: dict[str, Extremes] = field(default_factory=dict)
    results: dict[str, dict[str, Extremes]] = field(default_factory=dict)
    """By split, and then by name."""
    checkpoints: dict[str, Saved] = field(default_factory=dict)
    """By path. A file that is written again holds only its newest step."""
    end: ev.RunEnd | None = None
    rate: float | None = None
    eta: float | None = None
    progress_time: float = 0.0
    is_stalled: bool = False
    """Whether the job has raised its `stall` alert, and has not moved since."""

    def note_checkpoint(self, event: ev.Checkpoint, values: dict[str, float]) -> None:
        self.checkpoints.pop(event.path, None)
        self.checkpoints[event.path] = Saved(event.step, values)
        if len(self.checkpoints) > _MOST_CHECKPOINTS:  # the oldest is the likeliest to have been deleted
            del self.checkpoints[next(iter(self.checkpoints))]

    def note_result(self, event: ev.EvalEnd | ev.PredictEnd) -> None:
        """Some trainers save before they evaluate, and some after."""
        for saved in reversed(self.checkpoints.values()):
            if saved.step != event.step:
                break
            saved.values.update({f"{event.split}/{name}": value for name, value in event.metrics.items()})
