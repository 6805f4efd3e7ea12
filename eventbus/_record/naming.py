"""How people name a run: by its name, its id, or the start of that. Every command takes these in the same way."""

from collections.abc import Sequence

from eventbus._state.attempts import RunRecord, shortened


def short_id(run: RunRecord) -> str:
    return shortened(run.unique_id)


def runs_named(text: str, runs: Sequence[RunRecord]) -> list[RunRecord]:
    """A name can stand for several runs. The start of an id has to be that of one."""
    found = [run for run in runs if text in (run.name, run.unique_id)]
    found = found or [run for run in runs if text == run.id or any(text == each.start.run for each in run.attempts)]
    if found or not text:
        return found
    found = [run for run in runs if run.unique_id.startswith(text)]
    if len(found) > 1:
        ids = ", ".join(f"{run.unique_id} ({run.name})" for run in found[:10])
        raise ValueError(f"{len(found)} ids begin with {text!r}, so give more of it: {ids}")
    return found
