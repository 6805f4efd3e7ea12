"""Where a run's time went. The parts never overlap, and add up to the whole."""

from dataclasses import dataclass
from typing import Literal, get_args

Use = Literal[
    "starting",
    "steps",
    "data",
    "stragglers",
    "evaluation",
    "checkpoints",
    "stalls",
    "repeated",
    "between",
    "unassigned",
]
USES: tuple[Use, ...] = get_args(Use)


@dataclass(frozen=True)
class Account:
    """Of one attempt, or of several in a row. Each attempt is timed by its own clock."""

    seconds: dict[Use, float]
    first_step: int
    began: float
    ended: float
    unmeasured_seconds: float = 0.0
    """The time of the steps whose waits for data were not measured."""
    untimed_checkpoints: int = 0
    untimed_evaluations: int = 0
    overlap_seconds: float = 0.0
    """By how much attempts began before the one before had ended. Their clocks may only disagree."""

    @property
    def total(self) -> float:
        return sum(self.seconds.values())

    def followed_by(self, later: "Account") -> "Account":
        gap = later.began - self.ended
        seconds = {use: self.seconds[use] + later.seconds[use] for use in USES}
        seconds["between"] += max(0.0, gap)
        return Account(
            seconds,
            self.first_step,
            self.began,
            later.ended,
            self.unmeasured_seconds + later.unmeasured_seconds,
            self.untimed_checkpoints + later.untimed_checkpoints,
            self.untimed_evaluations + later.untimed_evaluations,
            self.overlap_seconds + later.overlap_seconds + max(0.0, -gap),
        )
