"""Remembers the scores of earlier attempts, for the attempts that resume them."""

from itertools import islice

from eventbus._state.attempts import Attempt
from eventbus._state.fold import RunFold
from eventbus._state.scores import Scores

_MOST_WITH_CURVES = 32
_MOST_ATTEMPTS = 2048


class Pasts:
    def __init__(self) -> None:
        self._scores: dict[Attempt, Scores] = {}

    def begin(self, attempt: Attempt, fold: RunFold) -> bool:
        """Give the run's past to a fold that has already seen its `RunStart`. Returns whether any past is known."""
        known = (each for each in reversed(attempt.run.up_to(attempt)) if each.has_steps and each in self._scores)
        earlier = next(known, None)
        if attempt.trains and fold.start is not None:
            # An attempt that was taken for dead and then reports again gets a new fold, and its own earlier scores are
            # the past.
            seconds = attempt.run.seconds(before=attempt) + fold.start.time - attempt.start.time
            fold.follow(None if earlier is None else self._scores[earlier], seconds)
        self._scores[attempt] = fold.scores
        return earlier is not None

    def trim(self) -> list[Attempt]:
        """Keep memory bounded on a bus that sees run after run. Returns the attempts that are now forgotten."""
        ended = [attempt for attempt in self._scores if attempt.status is not None]
        for attempt in islice(reversed(ended), _MOST_WITH_CURVES, 2 * _MOST_WITH_CURVES):
            self._scores[attempt].drop_curves()
        forgotten = list(islice(self._scores, max(0, len(self._scores) - _MOST_ATTEMPTS)))
        for attempt in forgotten:
            del self._scores[attempt]
        return forgotten
