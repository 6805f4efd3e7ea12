"""Which files are one run's own, and whether they can go."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from eventbus._record import summaries
from eventbus._record.catalog import file_of, quiet_catalog
from eventbus._record.code import KEPT_SUFFIXES
from eventbus._record.column_cache import path_in_cache
from eventbus._record.folders import beside_attempt, is_folder_of_a_run, remove_if_unused
from eventbus._record.labels import labels_name
from eventbus._record.liveness import is_alive
from eventbus._record.marks import marks_of
from eventbus._record.naming import ids_of
from eventbus._record.output_file import output_beside
from eventbus._record.source import Source
from eventbus._record.stop_requests import StopRequest
from eventbus._record.stores.source import StoredSource
from eventbus._state.attempts import RunRecord
from eventbus._view.paths import default_folder
from eventbus._view.urls import Place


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
    default = default_folder()
    places: set[Place] = {default.absolute() if isinstance(default, Path) else default}
    for source in (source for run in runs for source in _sources_of(run)):
        if isinstance(source, StoredSource):
            places.add(source.store.url)
        elif is_folder_of_a_run(folder := Path(source.full_path).parent):
            places.add(folder.parent)
        elif folder not in places:
            places.update(folder.glob("*.jsonl"))
    return quiet_catalog(places).known.all


def branches_among(others: Sequence[RunRecord], run: RunRecord) -> list[RunRecord]:
    keys = {attempt.key for attempt in run.attempts}
    return [each for each in others if each.parent is not None and each.parent.key in keys]


def _sources_of(run: RunRecord) -> list[Source]:
    return list(dict.fromkeys(source for attempt in run.attempts for source, _ in attempt.parts))


def sizes_of(run: RunRecord) -> list[int]:
    """Of all its files and objects."""
    stored = (each for each in _sources_of(run) if isinstance(each, StoredSource))
    sizes = [size for each in stored for size in each.own_objects([labels_name(run)]).values()]
    return sizes + [file.lstat().st_size for file in _files_of(run)]


def _files_of(run: RunRecord) -> list[Path]:
    """Those that we wrote. The event files come last, so a removal that is cut short can be repeated."""
    event_files = [Path(each.path) for each in _sources_of(run) if not isinstance(each, StoredSource)]
    found = [file.with_name(labels_name(run)) for file in event_files]
    for file in event_files:
        if is_folder_of_a_run(file.parent):  # anywhere else, `run.log` beside `run.jsonl` is the user's
            plain = beside_attempt(file, ".jsonl")
            found += [Path(summaries.beside(plain)), marks_of(plain), output_beside(plain)]
            found += map(plain.with_suffix, KEPT_SUFFIXES)
    gzipped = [file.with_name(f"{file.name}.gz") for file in found]
    return list(dict.fromkeys(filter(os.path.lexists, [*found, *gzipped, *event_files])))


def remove_first_versions(runs: Sequence[RunRecord]) -> None:
    """An attempt whose start was revised is in its store twice, and the first may be in another run's folder."""
    own = [each for run in runs for each in _sources_of(run) if isinstance(each, StoredSource)]
    if not own:
        return
    keys, paths = {attempt.key for run in runs for attempt in run.attempts}, {each.path for each in own}
    for source in quiet_catalog({each.store.url for each in own}).sources():
        is_a_version = bool(source.parts) and all(part.key in keys for part in source.parts)
        if isinstance(source, StoredSource) and is_a_version and source.path not in paths:
            source.delete([])


def remove(run: RunRecord) -> None:
    for attempt in run.attempts:
        StopRequest(file_of(attempt), attempt.start.run).withdraw()
        with contextlib.suppress(OSError):
            path_in_cache(attempt).unlink()
    for source in _sources_of(run):
        with contextlib.suppress(OSError):
            os.unlink(source.cached_summary)
        if isinstance(source, StoredSource):
            source.delete([labels_name(run)])
    files = _files_of(run)
    folders = {file.parent for file in files if is_folder_of_a_run(file.parent)}
    for file in files:
        file.unlink()
    for folder in folders:
        remove_if_unused(folder)
