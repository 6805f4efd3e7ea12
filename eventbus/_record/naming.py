"""How people name a run: by its name, its id, or the start of that. Every command takes these in the same way."""

import re
from collections.abc import Sequence

from eventbus._state.attempts import RunRecord

_MADE_UP_ID = re.compile("[0-9a-f]{12}")


def short_id(run: RunRecord) -> str:
    """The first six characters of a generated id, or the whole of an id that the user gave."""
    return run.unique_id[:6] if _MADE_UP_ID.fullmatch(run.unique_id) else run.unique_id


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
