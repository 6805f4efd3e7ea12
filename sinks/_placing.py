"""Helps a sink to find where a run goes."""

from pathlib import Path

from eventbus import RunState
from eventbus import events as ev
from eventbus._view import paths
from eventbus._view.paths import local_path as local_path


def default_folder(state: RunState) -> Path:
    return state.folder or local_path(paths.default_folder())


def lacks_record(state: RunState) -> bool:
    """Whether it resumes a run whose earlier attempts it could not find, as in a new container."""
    start = start_of(state)
    return state.first_attempt == state.run and start.step > 0 and state.id != state.run and start.parent is None


def start_of(state: RunState) -> ev.RunStart:
    """The attempt's `RunStart`, or a made-up one if that was lost."""
    return state.start or ev.RunStart(run=state.run, name=state.name, time=state.time - state.elapsed)
