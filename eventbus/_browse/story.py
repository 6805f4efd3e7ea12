"""One run's story, and what it recorded around a step, as plain data."""

from typing import Any

from eventbus import events as ev
from eventbus._browse.checkpoints import fate_of
from eventbus._browse.entry import Entry, status_of_silent
from eventbus._record.around import Around, around, values_at
from eventbus._record.folds import Folds
from eventbus._record.liveness import CAUSE_OF_SILENCE
from eventbus._record.output_file import read_output
from eventbus._state.attempts import Attempt
from eventbus._state.fold import MOST_ALERTS
from eventbus._view import phrases

_LAST_LINES = 10


def story_of(entry: Entry) -> dict[str, Any]:
    """The columns of `read_runs` that any run has, and its parts."""
    folds, run = Folds(), entry.run
    alerts = {attempt: folds.whole(attempt).fold.snapshot().alerts for attempt in run.attempts}
    output = read_output(run.main)
    return {
        **{name: value for name, value in entry.row.items() if "/" not in name},
        "traceback": entry.error and entry.error.traceback,
        "config": entry.settings,
        "attempts": [_attempt(entry, each, folds) for each in run.attempts],
        "metrics": _metrics(entry, folds),
        "alerts": [_remark(each, attempt) for attempt, found in alerts.items() for each in found],
        "may_lack_alerts": any(len(found) >= MOST_ALERTS for found in alerts.values()),
        "checkpoints": [
            {
                "path": each.path,
                "step": each.at.step,
                "value": each.at.value,
                "fate": fate_of(each, run, entry.saved_last),
            }
            for each in entry.saves
        ],
        "time_spent": dict(entry.account.seconds),
        "last_output": None if output is None else [each.text for each in output[-_LAST_LINES:]],
    }


def _number_of(attempt: Attempt) -> int:
    return attempt.run.attempts.index(attempt) + 1


def _attempt(entry: Entry, attempt: Attempt, folds: Folds) -> dict[str, Any]:
    end = folds.figures_of(attempt).end
    error = end and end.error
    status: str | None = attempt.status
    if attempt is entry.main:
        status, error = entry.status, entry.error
    elif end is None and attempt.trains:
        status, error = status_of_silent(attempt), attempt.end_without_word(CAUSE_OF_SILENCE).error
    return {
        "task": attempt.start.task,
        "started": attempt.start.time,
        "seconds": attempt.time - attempt.start.time,
        "host": attempt.start.host,
        "first_step": attempt.start.step,
        "last_step": attempt.step,
        "superseded_after": max(attempt.limit, attempt.start.step) if attempt.limit < attempt.step else None,
        "status": status or "no end recorded",
        "error": error and phrases.error_line(error),
    }


def at_best(entry: Entry, folds: Folds) -> dict[str, float]:
    """All metrics at the step of its best."""
    if entry.best is None:
        return {}
    return values_at(entry.run, entry.best.step, folds, (entry.best.criterion.metric, entry.best.value))


def _metrics(entry: Entry, folds: Folds) -> dict[str, dict[str, Any]]:
    found, then = {}, at_best(entry, folds)
    for name in dict.fromkeys([*entry.ranked_metrics, *entry.metrics]):
        each = entry.metrics[name]
        found[name] = {"at_best": then.get(name), "last": each.last, "last_step": each.last_step}
        if each.is_finite:
            found[name] |= {"min": each.low, "min_step": each.low_step, "max": each.high, "max_step": each.high_step}
        if each.ranks.fewest is not None:
            found[name]["fewest_ranks"] = each.ranks.fewest[0]
    return found


def _remark(event: ev.Event, attempt: Attempt) -> dict[str, Any]:
    fields = event.model_dump(include={"kind", "step", "time", "rank", "rule", "level", "text", "path", "status"})
    return {"attempt": _number_of(attempt), **fields}


def moments_at(entry: Entry, step: int) -> list[dict[str, Any]]:
    """One for each attempt that was at this step."""
    if not (found := around(entry.run, step, Folds())):
        reached = max(each.step for each in entry.run.attempts)
        why = f"it reached step {reached}" if step > reached else "nothing was recorded there"
        raise ValueError(f"{entry.name} has no step {step}: {why}")
    return [_moment(each, entry) for each in found]


def _moment(found: Around, entry: Entry) -> dict[str, Any]:
    attempt, logged = found.attempt, found.logged
    # At either end of the attempt, all that it printed before or after belongs to the step.
    has_earlier, has_later = any(step < found.step for step in logged), any(step > found.step for step in logged)
    since = min(each.time for each in logged.values()) if has_earlier else 0.0
    until = max(each.time for each in logged.values()) if has_later else float("inf")
    output = read_output(attempt)
    return {
        "ancestor": None if attempt.run is entry.run else f"{attempt.run.shown_name} ({attempt.run.unique_id})",
        "attempt": _number_of(attempt),
        "superseded": found.is_superseded,
        "steps": [
            {"step": step, "time": each.time, "values": each.values, "ranks": each.ranks}
            for step, each in logged.items()
        ],
        "events": [_remark(each, attempt) for each in found.events],
        # A line's stamp is cut to a millisecond.
        "output": None if output is None else [each.text for each in output if since - 0.001 <= each.time <= until],
    }
