"""Which files are one run's own, and whether they can go."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from eventbus._record import summaries
from eventbus._record.catalog import Catalog, file_of
from eventbus._record.code import KEPT_SUFFIXES
from eventbus._record.column_cache import path_in_cache
from eventbus._record.folders import beside_attempt, is_folder_of_a_run, remove_if_unused
from eventbus._record.labels import labels_file
from eventbus._record.liveness import is_alive
from eventbus._record.marks import marks_of
from eventbus._record.naming import ids_of
from eventbus._record.output_file import output_beside
from eventbus._record.stop_requests import StopRequest
from eventbus._state.attempts import RunRecord
from eventbus._view.paths import default_folder


def check_removable(runs: Sequence[RunRecord], now: float) -> None:
    """Raises a ValueError that says what stands in the way."""
    keys = {attempt.key for run in runs for attempt in run.attempts}
    own_ids = {attempt for attempt, _ in keys}
    others = [each for each in neighbours_of(runs) if each.attempts[0].key not in keys]
    for run in runs:
        named = f"{run.shown_name} ({run.unique_id})"
        if any(is_alive(attempt, now) for attempt in run.attempts):
            raise ValueError(f"{named} is still going; stop it first")
        for source, _ in (each for attempt in run.attempts for each in attempt.parts):
            if any(part.start.run not in own_ids or (part.has_start and part.key not in keys) for part in source.parts):
                raise ValueError(f"{named} shares {source.path} with other runs, so it can only go with all of them")
        if branches := branches_among(others, run):
            ids = ids_of(branches, [*runs, *others])
            raise ValueError(f"the curves of a branch begin with {named}, so it can only go together with: {ids}")


def neighbours_of(runs: Sequence[RunRecord]) -> list[RunRecord]:
    """The runs in their record and in the default folder, which is where their branches and copies would be."""
    folders = {file_of(attempt).absolute().parent for run in runs for attempt in run.attempts}
    places = {folder.parent for folder in folders if is_folder_of_a_run(folder)} | {default_folder().absolute()}
    beside = [file for folder in folders - places for file in folder.glob("*.jsonl")]
    catalog = Catalog([*places, *beside], may_be_absent=True, warn=lambda key, text: None)
    catalog.refresh()
    return catalog.known.all


def branches_among(others: Sequence[RunRecord], run: RunRecord) -> list[RunRecord]:
    keys = {attempt.key for attempt in run.attempts}
    return [each for each in others if each.parent is not None and each.parent.key in keys]


def files_of(run: RunRecord) -> list[Path]:
    """Those that we wrote. The event files come last, so a removal that is cut short can be repeated."""
    event_files = [Path(source.path) for attempt in run.attempts for source, _ in attempt.parts]
    found = []
    for file in event_files:
        if is_folder_of_a_run(file.parent):  # anywhere else, `run.log` beside `run.jsonl` is the user's
            plain = beside_attempt(file, ".jsonl")
            found += [Path(summaries.beside(plain)), marks_of(plain), output_beside(plain)]
            found += map(plain.with_suffix, KEPT_SUFFIXES)
    return list(dict.fromkeys(filter(os.path.lexists, [*found, Path(labels_file(run)), *event_files])))


def remove(run: RunRecord) -> None:
    for attempt in run.attempts:
        StopRequest(file_of(attempt), attempt.start.run).withdraw()
        with contextlib.suppress(OSError):
            path_in_cache(attempt).unlink(missing_ok=True)
            for source, _ in attempt.parts:
                os.unlink(summaries.in_cache(source.path))
    files = files_of(run)
    folders = {file.parent for file in files if is_folder_of_a_run(file.parent)}
    for file in files:
        file.unlink()
    for folder in folders:
        remove_if_unused(folder)
