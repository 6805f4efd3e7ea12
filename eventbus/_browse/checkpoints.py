"""Whether the checkpoints that runs reported still hold what was saved."""

import os
import socket
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from eventbus._record.catalog import file_of
from eventbus._state.attempts import Attempt, RunRecord
from eventbus._state.figures import SavedAt
from eventbus._view.urls import url_in

Fate = Literal["overwritten", "not found", "not checked"]
GONE = ("overwritten", "not found")
_SECONDS_TO_FINISH_SAVING = 600.0  # a save may go on in the background, and hosts' clocks differ


class Save(NamedTuple):
    path: str
    """As the job gave it."""
    place: str | None
    """Where that is for any reader. None if the job's folder is unknown."""
    at: SavedAt
    is_from_here: bool
    """Whether it was saved on this host, where the job saw the files that we do."""


class BestCheckpoint(NamedTuple):
    path: str | None = None
    fate: Fate | None = None
    """Why there is none although the run saved its best weights, or that this machine cannot see it."""
    own_value: float | None = None
    """What it scored, if the run's best came at a step that was not saved."""


def saves_of(run: RunRecord, checkpoints: Mapping[str, SavedAt]) -> list[Save]:
    found, savers = [], dict[Attempt, _Saver]()
    for path, at in checkpoints.items():
        if (attempt := _attempt_at(at.time, run)) not in savers:
            savers[attempt] = _Saver(attempt)
        found.append(Save(path, savers[attempt].place_of(path), at, savers[attempt].is_here))
    return found


def _attempt_at(time: float, run: RunRecord) -> Attempt:
    for attempt in reversed(run.attempts):
        if attempt.start.time <= time:
            return attempt
    return run.main


class _Saver:
    """Places one attempt's checkpoints. They share a few folders, and each is resolved once."""

    def __init__(self, attempt: Attempt) -> None:
        self.is_here = attempt.start.host == socket.gethostname()
        # Hosts that share a store need not share a disk.
        self._prefix = f"file://{attempt.start.host}" if not self.is_here and _is_stored(attempt) else ""
        self._working_folder = _working_folder(attempt)
        self._folders: dict[str, str | None] = {}

    def place_of(self, path: str) -> str | None:
        if "://" in path:
            return path
        if "\0" in path:
            return None
        parent, separator, name = os.path.normpath(path).rpartition(os.sep)
        if (given := parent + separator) not in self._folders:
            self._folders[given] = self._resolved(given)
        if (folder := self._folders[given]) is None:
            return None
        return self._prefix + (os.path.normpath(folder + name) if name in (os.curdir, os.pardir) else folder + name)

    def _resolved(self, folder: str) -> str | None:
        """It ends with a separator."""
        if not os.path.isabs(folder):
            if self._working_folder is None:
                return None
            folder = os.path.normpath(os.path.join(self._working_folder, folder))
        return os.path.join(os.path.realpath(folder), "")


def _is_stored(attempt: Attempt) -> bool:
    return url_in(attempt.source.path) is not None


def _working_folder(attempt: Attempt) -> str | None:
    """If that is not here, the project may have been moved or copied together with its record."""
    if not (folder := attempt.start.origin and attempt.start.origin.folder):
        return None
    if os.path.isdir(folder) or _is_stored(attempt):
        return folder
    record = file_of(attempt).absolute().parent.parent
    return str(record.parent) if record.name == "runs" else folder


def last_saves(saves: Iterable[Save]) -> dict[str, float]:
    """When each place was last saved to, by any run."""
    return {each.place: each.at.time for each in sorted(saves, key=lambda each: each.at.time) if each.place}


def fate_of(save: Save, run: RunRecord, saved_last: Mapping[str, float]) -> Fate | None:
    """None if it is there."""
    if save.place is not None and saved_last.get(save.place, 0.0) > save.at.time:
        return "overwritten"
    if save.place is None or "://" in save.place:
        return "not checked"
    try:
        status = os.stat(save.place)
    except FileNotFoundError:
        return "not found" if save.is_from_here or os.path.isdir(os.path.dirname(save.place)) else "not checked"
    except OSError:
        return "not checked"
    # A folder's time moves whenever a file is put beside the weights. A copy of the record is as new as its own.
    written_at = max(max(each.time, each.source.written_at) for each in run.attempts)
    is_newer = status.st_mtime > written_at + _SECONDS_TO_FINISH_SAVING
    return "overwritten" if is_newer and os.path.isfile(save.place) else None
