"""How people name a run: by its name, its id, or the start of that. Every command takes these in the same way."""

from collections import Counter
from collections.abc import Sequence

from eventbus._state.attempts import RunRecord, suffixed

_MOST_NAMED = 10


def ids_of(runs: Sequence[RunRecord], among: Sequence[RunRecord] = ()) -> str:
    """For a message. Runs of different names can have one id, and are then given as `name/id`."""
    uses = Counter(word for run in among or runs for word in {run.unique_id, run.shown_name})
    shown = [_in_full(run) if uses[run.unique_id] > 1 else run.unique_id for run in runs[:_MOST_NAMED]]
    return ", ".join(shown) + (f" and {len(runs) - _MOST_NAMED:,} more" if len(runs) > _MOST_NAMED else "")


def _in_full(run: RunRecord) -> str:
    return f"{run.name}/{run.unique_id}"


def _other_ids(run: RunRecord) -> set[str]:
    """The suffix stays valid when the earlier run with that id has been removed."""
    return {run.id, suffixed(run.id, run.first_attempt), *(each.start.run for each in run.attempts)}


def later_with_id(text: str, runs: Sequence[RunRecord]) -> list[RunRecord]:
    """The runs that were given this id, and are listed under another because it was taken."""
    return [run for run in runs if run.id == text != run.unique_id]


def runs_named(text: str, runs: Sequence[RunRecord]) -> list[RunRecord]:
    """A name can stand for several runs. The start of an id has to be that of one."""
    found = [run for run in runs if text in (run.shown_name, run.unique_id, _in_full(run))]
    found = found or [run for run in runs if text == run.name]
    found = found or [run for run in runs if text == run.short_id or text in _other_ids(run)]
    if found or not text:
        return found
    found = [run for run in runs if run.unique_id.startswith(text)]
    if len(found) > 1:
        ids = ", ".join(f"{run.unique_id} ({run.shown_name})" for run in found[:_MOST_NAMED])
        raise ValueError(f"{len(found)} ids begin with {text!r}, so give more of it: {ids}")
    return found
