"""Which of a tracker's runs an attempt goes to."""

import hashlib
import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from eventbus import RunState
from eventbus.sinks._placing import lacks_record

_MARK = "run."


class Found(NamedTuple):
    """A tracker's run that has the attempt's `shared_key`."""

    id: str
    notes: Collection[str]
    """The names of our notes on it."""


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def shared_key(state: RunState) -> str:
    """The same for all the runs that have one name and id."""
    return digest(state.name, state.id)


def own_key(state: RunState) -> str:
    """The same for all the attempts of one run."""
    return digest(state.name, state.id, state.first_attempt)


def mark_of(state: RunState) -> str:
    """The name of the note by which later attempts find the run. A resume that has no record adds a second one."""
    return _MARK + own_key(state)


def counter_of(state: RunState) -> str:
    """The name of the note that says how many of the attempt's points the tracker has."""
    return f"delivered.{digest(state.run, state.start.time)}"


def choose(newest_first: Sequence[Found], state: RunState) -> str | None:
    """The id of the run that the attempt belongs to, if that is among them."""
    for run in newest_first:
        if mark_of(state) in run.notes or counter_of(state) in run.notes:
            return run.id
    for run in newest_first:
        is_unmarked = not any(name.startswith(_MARK) for name in run.notes)  # as earlier versions left their runs
        if lacks_record(state) or (is_unmarked and state.first_attempt != state.run):
            return run.id
    return None
