"""The one policy for a service that fails: how long to wait, when to give up, and what to tell the user."""

from collections.abc import Callable
from time import monotonic, sleep
from typing import TypeVar

from eventbus._view.format import error_text, excerpt
from eventbus.extending import WarnOnce, warn
from eventbus.sinks._remote.failures import Outage, Refused, Unusable

_Result = TypeVar("_Result")
_LONGEST_CAUSE = 400


class Service:
    def __init__(self, name: str, patience: float, *, shortest_pause: float, longest_pause: float) -> None:
        """`patience` is how many seconds an outage may last."""
        self.name, self.patience = name, patience
        self.shortest_pause, self._longest_pause = shortest_pause, longest_pause
        self.warn_once = WarnOnce()
        self.failures = 0
        """How many tries in a row have failed."""
        self.why_off: str | None = None
        self._failing_since = 0.0

    def insist(self, call: Callable[[], _Result]) -> _Result | None:
        """Repeat a call until the service takes it. Gives None if it is refused, or the service is off."""
        while self.why_off is None:
            try:
                result = call()
            except Refused as error:
                self.note_refusal(error)
                return None
            except (TypeError, OverflowError, UnicodeError) as error:  # the library cannot even express it
                self.note_refusal(Refused(error_text(error)))
                return None
            except Exception as error:
                self.note_failure(error)
                if self.why_off is None:
                    sleep(self.pause_after(self.failures))
            else:
                self.failures = 0
                return result
        return None

    def pause_after(self, failures: int) -> float:
        return min(self.shortest_pause * 2.0 ** min(failures, 20), self._longest_pause)

    def note_refusal(self, error: Refused) -> None:
        self.failures = 0
        cause = excerpt(str(error), _LONGEST_CAUSE)
        self.warn_once("refused", f"{self.name} refused something, which is left out: {cause}")

    def note_failure(self, error: Exception) -> None:
        cause = excerpt(str(error) if isinstance(error, Outage | Unusable) else error_text(error), _LONGEST_CAUSE)
        if not self.failures:
            self._failing_since = monotonic()
        if isinstance(error, Unusable) or monotonic() - self._failing_since > self.patience:
            self.turn_off(cause)
        elif not self.failures:
            warn(f"{self.name} cannot be reached, so we keep trying, and it gets the rest when it answers: {cause}")
        self.failures += 1

    def turn_off(self, cause: str) -> None:
        # A service may ban an address that keeps sending refused requests, and a cluster may share one.
        warn(f"{self.name} is off, and gets nothing more: {cause}")
        self.why_off = cause

    def raise_if_off(self) -> None:
        if self.why_off is not None:
            raise ConnectionError(f"{self.name} did not get everything: {self.why_off}")
