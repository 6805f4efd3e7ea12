"""Finds the ranks that keep the others waiting, and says whether their data or their computing is slow.

In synchronous training all steps take equally long. A slow rank shows only in the phases before the collective.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median_low
from typing import NamedTuple

from pydantic import Field

from eventbus._monitor.laggards import Position, names
from eventbus._monitor.rule import Finding, Rule
from eventbus._view import format as fmt

_WINDOWS = 4
_LEAST_BATCHES = 3
_LEAST_SECONDS = 0.005  # Python's threads alone can cost a batch this much


class Totals(NamedTuple):
    """What a rank has measured so far. The last four are its `Passes`."""

    seconds: float
    batches: int
    data: float
    timed: int
    forward: float
    backward: float
    shared: int


class _Window(NamedTuple):
    """Mean seconds for a batch. Not medians: a loader with several workers is late only with every few batches."""

    whole: float
    data: float
    forward: float
    backward: float
    is_shared: bool
    batches: int


@dataclass
class _Rank:
    totals: Totals
    window: _Window | None = None
    cause: str | None = None
    """What the last windows have shown, and `streak` in how many of them."""
    streak: int = 0
    told: str | None = None
    suspected: float = 0.0
    """The seconds by which it has held rank 0 up in this streak. They move to `lost` once the rank is named."""
    lost: float = 0.0


class Straggler(Rule):
    """Compares each rank with the middle one, and not with its own past. The relay's thread calls it, on rank 0."""

    name = "straggler"

    class Options(Rule.Options):
        seconds: float = Field(20.0, gt=0)
        factor: float = Field(1.5, gt=1)
        share: float = Field(0.1, gt=0, lt=1)

    def __init__(self, options: Options) -> None:
        self._options = options
        self._ranks: dict[int, _Rank] = {}
        self.lost_seconds = 0.0
        """What the slowest rank has cost. The delays of several ranks may overlap, so they are not added up."""

    def compare(self, positions: Mapping[int, Position]) -> Iterator[Finding]:
        renewed = [rank for rank, each in positions.items() if "phases" in each and self._renew(rank, each["phases"])]
        windows = {rank: each.window for rank, each in self._ranks.items() if each.window and rank in positions}
        if not renewed or len(windows) < 2:
            return
        usual = _Window._make(map(median_low, zip(*windows.values(), strict=True)))
        quickest = min(each.forward + each.backward for each in windows.values())
        changed: dict[str | None, list[int]] = {}
        for rank in renewed:
            state = self._ranks[rank]
            cause = self._cause(windows[rank], usual, quickest, is_open=state.told is not None)
            if cause != state.cause:
                state.cause, state.streak, state.suspected = cause, 0, 0.0
            state.streak += 1
            state.suspected += _delay(cause, windows[rank], windows.get(0, usual), usual)
            if state.streak >= _WINDOWS or cause == state.told:
                state.lost, state.suspected = state.lost + state.suspected, 0.0
                self.lost_seconds = max(self.lost_seconds, state.lost)
            if state.streak >= _WINDOWS and cause != state.told:
                changed.setdefault(cause, []).append(rank)
                state.told = cause
        for cause, ranks in changed.items():
            if cause is not None:
                ranks.sort(key=lambda rank: -windows[rank].data - windows[rank].forward)
                yield Finding(_text(cause, names(ranks, positions), len(ranks), windows[ranks[0]], usual))
            elif not any(each.told for each in self._ranks.values()):
                yield Finding(f"keeping up again: {names(ranks, positions)}", "info")

    def _renew(self, rank: int, numbers: list[float]) -> bool:
        """Begin the rank's next window, if this one is full."""
        totals = Totals._make(numbers)
        state = self._ranks.setdefault(rank, _Rank(totals))
        new = Totals._make(now - before for now, before in zip(totals, state.totals, strict=True))
        if new.seconds < 0:  # its clock was set
            state.totals = totals
        if new.seconds < self._options.seconds / _WINDOWS or new.batches < _LEAST_BATCHES:
            return False
        timed, state.totals = max(1, new.timed), totals
        means = new.seconds / new.batches, new.data / new.batches, new.forward / timed, new.backward / timed
        state.window = _Window(*means, new.shared > 0, new.batches)
        return True

    def _cause(self, own: _Window, usual: _Window, quickest: float, *, is_open: bool) -> str | None:
        least = max(_LEAST_SECONDS, self._options.share * own.whole)
        factor = self._options.factor
        if is_open:  # a rank near the limit must not come and go
            least, factor = least / 2, (1 + factor) / 2
        lost = {}
        if own.data > factor * usual.data:
            lost["data"] = own.data - usual.data
        # A forward pass with a collective may be long because it waited for a rank that came late. That rank's two
        # passes together are then shorter by as much. Ranks that begin together also end their backward together.
        waited = own.forward + own.backward - quickest if own.is_shared else 0.0
        is_own_time = waited < (own.forward - usual.forward) / 2
        if own.forward > factor * usual.forward and is_own_time:
            lost["computing"] = own.forward - usual.forward
        return max((cause for cause in lost if lost[cause] > least), key=lost.__getitem__, default=None)


def _delay(cause: str | None, own: _Window, leader: _Window, usual: _Window) -> float:
    """Rank 0's own wait for data is in the account already."""
    if cause is None:
        return 0.0
    return own.batches * max(0.0, own.data - leader.data if cause == "data" else own.forward - usual.forward)


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else fmt.duration(seconds)


def _text(cause: str, who: str, count: int, own: _Window, usual: _Window) -> str:
    if cause == "data":
        what, slow, middle = "waits {} for a batch", own.data, usual.data
    else:
        what, slow, middle = "takes {} for a forward pass", own.forward, usual.forward
    return (
        f"slow {cause} on {who}: {'it' if count == 1 else 'the slowest'} {what.format(_duration(slow))}, "
        f"against {_duration(middle)} on other ranks; a whole batch takes {_duration(own.whole)}"
    )
