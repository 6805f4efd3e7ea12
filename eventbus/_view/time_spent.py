"""Where the time went, worded alike in every view."""

from typing import NamedTuple

from eventbus._state.account import USES, Account, Use
from eventbus._state.snapshot import RunState
from eventbus._view import format as fmt

_LABELS: dict[Use, str] = {
    "data": "waiting for data",
    "stragglers": "a slow rank",
    "repeated": "repeated steps",
    "between": "between attempts",
}
_AVOIDABLE: dict[Use, str] = {
    "starting": "starting",
    "data": "waiting for data",
    "stragglers": "waiting for a slow rank",
    "checkpoints": "saving checkpoints",
    "stalls": "being stalled",
    "repeated": "repeating steps after a resume",
    "between": "the time between attempts",
}
_SECONDS_FOR_A_LINE, _SECONDS_FOR_ALL = 1.0, 10.0
_WORTH_A_WORD = 0.01


class Row(NamedTuple):
    use: Use
    label: str
    seconds: float
    share: float

    @property
    def percent(self) -> str:
        return "<1%" if self.share < 0.005 else f"{self.share:.0%}"


class Told(NamedTuple):
    """An account in words. `remarks` says what it does not know, and ends with its largest avoidable part."""

    total: str
    rows: list[Row]
    remarks: list[str]

    @property
    def parts(self) -> list[str]:
        return [f"{row.label} {fmt.duration(row.seconds)} ({row.percent})" for row in self.rows]

    @property
    def lines(self) -> list[str]:
        return [f"{self.total}: {', '.join(self.parts)}.", *self.remarks]


def closing(state: RunState) -> Told | None:
    """For an attempt that has ended. A run of a few seconds gets only its larger parts, and a shorter one nothing."""
    account = state._account  # noqa: SLF001
    if account is None or account.total < _SECONDS_FOR_A_LINE:
        return None
    whole = told(account)
    if account.total >= _SECONDS_FOR_ALL:
        return whole
    return Told(whole.total, [row for row in whole.rows if row.share >= _WORTH_A_WORD], [])


def figures_beside(state: RunState) -> dict[str, float]:
    """The closing system figures. Their data wait is of this attempt alone, and would contradict the account's."""
    figures = dict(state.end.system) if state.end else {}
    if (spent := closing(state)) is not None and any(row.use == "data" for row in spent.rows):
        figures.pop("data_wait_percent", None)
    return figures


def told(account: Account) -> Told:
    total, labels = account.total, dict(_LABELS)
    if _never_measured(account):
        labels["steps"] = "steps with their data"
    rows = [
        Row(use, labels.get(use, use), seconds, seconds / total)
        for use in USES
        if (seconds := account.seconds[use]) >= 0.005  # less would read as zero
    ]
    return Told(f"{fmt.duration(total)} in all", rows, [*_unknowns(account), _verdict(rows)])


def _never_measured(account: Account) -> bool:
    return not account.seconds["data"] and account.unmeasured_seconds >= 0.999 * account.seconds["steps"] > 0


def _unknowns(account: Account) -> list[str]:
    found = []
    if account.first_step:
        found.append(f"The time up to step {account.first_step} is not included.")
    if _never_measured(account):
        found.append("Waiting for data was not measured.")
    elif account.unmeasured_seconds > _WORTH_A_WORD * account.total:
        found.append(f"Waiting for data was not measured for {fmt.duration(account.unmeasured_seconds)} of the steps.")
    for count, what in (account.untimed_checkpoints, "checkpoint"), (account.untimed_evaluations, "evaluation"):
        if count:
            found.append(f"The length of {count:,} {what}{'s' if count > 1 else ''} is not known.")
    if account.overlap_seconds >= 1:
        overlap = fmt.duration(account.overlap_seconds)
        found.append(f"Attempts overlap by {overlap}, or their clocks disagree; each counts in full.")
    return found


def _verdict(rows: list[Row]) -> str:
    largest = max((row for row in rows if row.use in _AVOIDABLE), key=lambda row: row.seconds, default=None)
    if largest is None or largest.share < _WORTH_A_WORD:
        return "No avoidable part that was measured took as much as 1% of the time."
    amount = f"{fmt.duration(largest.seconds)}, or {largest.percent} of the time"
    return f"The largest avoidable part was {_AVOIDABLE[largest.use]}: {amount}."
