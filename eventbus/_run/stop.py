"""Requests to stop, and whether they may be heeded."""

from eventbus._run.collectives import on_any_rank
from eventbus._support.text import error_text
from eventbus._support.warn import WarnOnce


class Stop:
    """One run's stop request.

    Several ranks must vote, as one that stopped alone would leave the others in a collective.
    """

    def __init__(self, world_size: int, *, sync: bool, is_possible: bool = True) -> None:
        self._is_possible = is_possible
        self._is_alone = world_size == 1
        self.needs_votes = sync and not self._is_alone
        self.was_heeded = False
        self._is_requested = self._is_agreed = False
        self._warn = WarnOnce()

    def request(self) -> str | None:
        """Ask for a stop, from any thread. Returns the reason if the request cannot be heeded."""
        if not self._is_possible:
            return "It cannot: nothing in its loop asks whether to stop. Send it a signal instead."
        self._is_requested = True
        if self._is_alone or self.needs_votes:
            return None
        self._warn("stop", "a stop was requested, but several processes can stop only with sync_stop=True")
        return "It cannot: several processes can stop only with sync_stop=True."

    def vote(self) -> None:
        try:
            self._is_agreed = on_any_rank(self._is_requested)
        except RuntimeError as error:  # if a rank has died, the trainer's own collective will say so
            self.needs_votes = False
            self._warn("vote", f"the ranks can no longer agree on a stop: {error_text(error)}")

    @property
    def is_due(self) -> bool:
        return self._is_requested if self._is_alone else self._is_agreed

    def heed(self) -> bool:
        """Tell the trainer whether to stop now."""
        self.was_heeded = self.is_due
        return self.was_heeded
