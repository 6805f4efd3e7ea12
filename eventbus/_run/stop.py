"""Requests to stop, and whether they may be heeded."""

from functools import partial
from time import monotonic, sleep

from eventbus import events as ev
from eventbus._monitor import store
from eventbus._run.agreement import Agreement
from eventbus._run.ballot import Ballot
from eventbus._run.sender import Sender
from eventbus._support.rank import find_ranks
from eventbus._support.warn import warn

_SECONDS_FOR_AN_ANSWER = 12.0


class Stop:
    """One run's stop request.

    Several ranks must agree, as one that stopped alone would leave the others in a collective.
    """

    def __init__(self, sender: Sender, start: ev.RunStart, *, is_possible: bool) -> None:
        self._sender, self._start, self._is_possible = sender, start, is_possible
        self._was_heeded = self._is_requested = False
        self._agreement: Agreement | None = None
        self._told: set[str] = set()

    def listen(self, run_key: str) -> None:
        """Begin to answer the other ranks, if there are any."""
        start = self._start
        if self._is_possible and start.world_size > 1 and start.task == "train":
            connect = partial(_ballot, run_key)
            self._agreement = Agreement(start.world_size, self._sender, connect, self._tell)
            self.heed = self._agreement.heed  # type: ignore[method-assign]  # it is called at each step

    def request(self) -> str | None:
        """Ask for a stop, from any thread and without waiting. Returns the reason if it is refused at once."""
        if not self._is_possible:
            return "It cannot: nothing in its loop asks whether to stop. Send it a signal instead."
        if self._agreement is not None:
            self._agreement.request()
        elif self._start.world_size > 1 or find_ranks().world_size > 1:
            reason = "several ranks stop only a training run that began after init_process_group"
            self._tell(reason)
            return f"It cannot: {reason}."
        else:
            self._is_requested = True
        return None

    def ask(self) -> str | None:
        """Ask for a stop, and wait for the ranks to agree. Returns the reason if they have not."""
        if self._agreement is None:
            return self.request()
        current, deadline = self._agreement.request_now(), monotonic() + _SECONDS_FOR_AN_ANSWER
        while current.result is None and monotonic() < deadline:
            sleep(0.01)
        if current.result is None:
            return "Its ranks have not agreed yet. The request stays, and needs each of them to read should_stop."
        return f"It cannot: {current.result}." if isinstance(current.result, str) else None

    def _tell(self, reason: str) -> None:
        """Tell the program's log and the sinks, since whoever asked may be reading either."""
        if reason not in self._told and self._sender.is_open:
            self._told.add(reason)
            text = f"a stop was requested, but training goes on: {reason}"
            warn(text)
            self._sender.emit(ev.Alert, rule="stop", level="warning", text=text)

    @property
    def is_due(self) -> bool:
        return self._is_requested if self._agreement is None else self._agreement.is_due

    @property
    def was_heeded(self) -> bool:
        return self._was_heeded if self._agreement is None else self._agreement.was_heeded

    def heed(self) -> bool:
        """Tell the trainer whether to stop now."""
        self._was_heeded = self._is_requested
        return self._was_heeded

    def close(self) -> None:
        if self._agreement is not None:
            self._agreement.close()


def _ballot(run_key: str) -> Ballot | None:
    if (found := store.default_store()) is None:
        return None
    ranks = find_ranks()
    return Ballot(found, ranks.rank, ranks.world_size, run_key)
