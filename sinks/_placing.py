"""Helps a sink to find where a run goes."""

from pathlib import Path

from eventbus import RunState
from eventbus._view import paths
from eventbus.extending import local_target


def default_folder(state: RunState) -> Path:
    return state.folder or local_target(paths.default_folder())


def lacks_record(state: RunState) -> bool:
    """Whether it resumes a run whose earlier attempts it could not find, as in a new container."""
    start = state.start
    return state.first_attempt == state.run and start.step > 0 and state.id != state.run and start.parent is None
