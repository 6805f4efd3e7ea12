"""Whether the checkpoints that runs reported still hold what was saved."""

import os
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from eventbus._state.attempts import RunRecord
from eventbus._state.figures import SavedAt

Fate = Literal["overwritten", "not found"]
_SECONDS_TO_FINISH_SAVING = 600.0  # a save may go on in the background, and hosts' clocks differ


class Save(NamedTuple):
    path: str
    """As the job gave it."""
    place: str | None
    """Where that is for any reader. None if the job's folder is unknown."""
    at: SavedAt


class BestCheckpoint(NamedTuple):
    path: str | None = None
    fate: Fate | None = None
    """Why there is none, although the run saved its best weights."""


def saves_of(run: RunRecord, checkpoints: Mapping[str, SavedAt]) -> list[Save]:
    return [Save(path, _place_of(path, run, at.time), at) for path, at in checkpoints.items()]


def _place_of(path: str, run: RunRecord, time: float) -> str | None:
    if "://" in path or os.path.isabs(path):
        return path
    saver = next((each for each in reversed(run.attempts) if each.start.time <= time), run.main)
    origin = saver.start.origin
    return os.path.normpath(os.path.join(origin.folder, path)) if origin and origin.folder else None


def last_saves(saves: Iterable[Save]) -> dict[str, float]:
    """When each place was last saved to, by any run."""
    return {each.place: each.at.time for each in sorted(saves, key=lambda each: each.at.time) if each.place}


def fate_of(save: Save, run: RunRecord, saved_last: Mapping[str, float]) -> Fate | None:
    """None if it is there, and also if this machine cannot see its place."""
    if save.place is None:
        return None
    if saved_last.get(save.place, 0.0) > save.at.time:
        return "overwritten"
    if "://" in save.place:
        return None
    try:
        status = os.stat(save.place)
    except FileNotFoundError:
        return "not found" if _is_in_sight(save) else None
    except (OSError, ValueError):
        return None
    # A folder's time moves whenever a file is put beside the weights.
    is_newer = status.st_mtime > max(each.time for each in run.attempts) + _SECONDS_TO_FINISH_SAVING
    return "overwritten" if is_newer and os.path.isfile(save.place) else None


def _is_in_sight(save: Save) -> bool:
    """Whether the checkpoint's folder is here, or the job's that it lay in."""
    place = str(save.place)
    jobs_folder = "" if os.path.isabs(save.path) else place.removesuffix(os.path.normpath(save.path))
    return os.path.isdir(os.path.dirname(place)) or os.path.isdir(jobs_folder)
