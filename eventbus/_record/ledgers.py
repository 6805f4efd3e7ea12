"""Gets the account of a run's earlier attempts. As a rule, the summary of the last of them has all that it takes."""

import math
from collections.abc import Iterable, Iterator

from eventbus._record.cursor import Cursor
from eventbus._state.account import Account
from eventbus._state.attempts import Attempt, Key
from eventbus._state.ledger import Ledger
from eventbus._state.rows import Item

_MOST_KEPT = 10_000


class Ledgers:
    def __init__(self, *, may_reread: bool) -> None:
        """Without `may_reread`, a summary's ledger counts even if the earlier attempts have changed since."""
        self._may_reread = may_reread
        self._known: dict[Key, tuple[object, Ledger]] = {}

    def keep(self, attempt: Attempt, ledger: Ledger) -> None:
        """Take a ledger that has had all the attempt's events, so that they need not be read again."""
        if self._will_do(ledger, attempt):
            self._known[attempt.key] = _version_of(attempt), ledger
        if len(self._known) > _MOST_KEPT:
            del self._known[next(iter(self._known))]

    def overhear(self, attempt: Attempt, items: Iterable[Item]) -> Iterator[Item]:
        """Pass on all the attempt's events, and keep their ledger."""
        ledger = Ledger(attempt.start.time, attempt.reached_before)
        for item in items:
            ledger.apply(item)
            yield item
        self.keep(attempt, ledger)

    def of(self, attempt: Attempt) -> Ledger:
        """With the account of the attempts before it. It is the caller's own."""
        ledger = self._own(attempt).copy()
        if not _leads_up_to(ledger.earlier, attempt):
            ledger.earlier = self.before(attempt)
        return ledger

    def before(self, attempt: Attempt) -> Account | None:
        # A loop and not recursion, since a run may have been resumed thousands of times.
        unsummed: list[tuple[Attempt, Ledger]] = []
        account = None
        while account is None and attempt.trains and (earlier := attempt.timed_before) is not None:
            ledger = self._own(earlier)
            unsummed.append((earlier, ledger))
            attempt, account = earlier, ledger.earlier if _leads_up_to(ledger.earlier, earlier) else None
        for earlier, ledger in reversed(unsummed):
            ledger.earlier = account
            account = ledger.life(earlier.start, earlier.time)
        return account

    def _own(self, attempt: Attempt) -> Ledger:
        version, ledger = self._known.get(attempt.key, (None, None))
        if ledger is None or version != _version_of(attempt):
            ledger, cursor = self._from_summary(attempt)
            for item in cursor.items(attempt):
                ledger.apply(item)
            self.keep(attempt, ledger)
        return ledger

    def _from_summary(self, attempt: Attempt) -> tuple[Ledger, Cursor]:
        part = attempt.parts[0][1]
        if len(attempt.parts) == 1 and part.fold is not None:
            ledger = part.fold.progress.ledger
            if self._will_do(ledger, attempt):
                return ledger.copy(), Cursor.at(part, part.folded_to)
        return Ledger(attempt.start.time, attempt.reached_before), Cursor()

    def _will_do(self, ledger: Ledger, attempt: Attempt) -> bool:
        return not self._may_reread or ledger.reached == attempt.reached_before


def _version_of(attempt: Attempt) -> object:
    return attempt.reached_before, *(part.end for _, part in attempt.parts)


def _leads_up_to(account: Account | None, attempt: Attempt) -> bool:
    """An earlier attempt may have gone on since the account was made, or have been found or removed."""
    if account is None or attempt.timed_before is None or account.ended != attempt.timed_before.time:
        return False
    return math.isclose(account.total - account.seconds["between"], attempt.seconds_before, abs_tol=1e-3)
