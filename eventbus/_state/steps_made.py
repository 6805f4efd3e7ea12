"""What a run has done so far, for an attempt that learns from its first values whether it goes on from there."""

from collections.abc import Collection
from typing import NamedTuple

from eventbus._state.figures import Figures


class StepsMade(NamedTuple):
    steps: range = range(0)
    """Those from which the attempt would resume the run, and so supersede something."""
    pacing: frozenset[str] = frozenset()
    """The training metrics that have kept up with the run's steps."""
    lagging: frozenset[str] = frozenset()
    """The metrics and results that go by some smaller count, such as the epoch."""

    @classmethod
    def of(cls, steps: range, last_recorded: int, figures: Figures) -> "StepsMade":
        """The run can be beyond its `last_recorded` step, if an attempt began further on and made none."""
        last = {name: each.last_step for name, each in figures.training.items()}
        for split, results in figures.results.items():
            last |= {f"{split}/{name}": each.last_step for name, each in results.items()}
        lagging = frozenset(name for name, step in last.items() if 2 * step < last_recorded)
        return cls(steps, frozenset(figures.training) - lagging, lagging)

    def only_adds(self, step: int, training: Collection[str], results: Collection[str]) -> bool:
        """Whether these values say nothing of where the attempt is, as with a later test of a checkpoint."""
        if step >= self.steps.stop or not (training or results):
            return False
        if step in self.steps:
            return self.pacing.isdisjoint(training)
        return self.lagging.issuperset([*training, *results])
