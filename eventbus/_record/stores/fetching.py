"""Brings the runs that a start may continue from the store into its local folder.

A process of its own does that, so that the job never imports the store's library.
"""

import itertools
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL, PIPE

from eventbus import events as ev
from eventbus._record import summaries
from eventbus._record.catalog import Catalog, file_of, quiet_catalog
from eventbus._record.files import replace_file, replacing_file
from eventbus._record.folders import attempt_path, folder_of_run, folders_with_ids, mark_settings, names_ids
from eventbus._record.liveness import process_lives
from eventbus._record.stores import layout
from eventbus._record.timing import HEARTBEAT_SECONDS
from eventbus._state.attempts import Attempt, RunRecord
from eventbus._state.identity import could_go_on_from
from eventbus._state.settings import fingerprint
from eventbus._support.program import helper_command, helper_environment
from eventbus._support.secrets import keep_environment_secret
from eventbus._support.text import error_text
from eventbus._support.warn import warn
from eventbus._view.paths import file_stem
from eventbus._view.urls import shown_url

_WAITING = "waiting for a sign of life"
_PATIENCE_SECONDS = 20.0
_SECONDS_FOR_A_SIGN = layout.PART_SECONDS + HEARTBEAT_SECONDS + 5


def fetch_candidates(url: str, root: Path, start: ev.RunStart, ids: list[str]) -> set[str]:
    """Returns the attempts among them that are still alive elsewhere."""
    if not ids and not start.step:
        return set()
    question = {"url": url, "root": str(root), "start": start.model_dump_json(), "ids": ids}
    command, environment = helper_command(__name__), helper_environment()
    try:
        with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment) as process:
            assert process.stdin is not None
            assert process.stdout is not None
            with process.stdin:
                process.stdin.write(json.dumps(question).encode())
            last_line = b""
            for last_line in process.stdout:
                if last_line.strip() == _WAITING.encode():
                    warn(f"waiting up to {_SECONDS_FOR_A_SIGN:g} s to see whether this run is still going elsewhere")
        answer = json.loads(last_line)
    except (OSError, ValueError) as error:
        answer = {"error": error_text(error)}
    if cause := answer.get("error"):
        warn(f"{shown_url(url)} cannot be read, so this job may not know of its earlier attempts: {cause}")
    return set(answer.get("alive", ()))


def main() -> None:
    keep_environment_secret()
    question, moved_at = json.load(sys.stdin), time.monotonic()

    def answer(**fields: object) -> None:
        print("\n" + json.dumps(fields), flush=True)
        os._exit(0)  # a request may hang

    def note_progress(_: object = None) -> None:
        nonlocal moved_at
        moved_at = time.monotonic()

    def watch() -> None:
        while time.monotonic() - moved_at < _PATIENCE_SECONDS:
            time.sleep(0.5)
        answer(error=f"it has not answered for {_PATIENCE_SECONDS:g} s")

    threading.Thread(target=watch, daemon=True).start()
    try:
        start = ev.RunStart.model_validate_json(question["start"])
        alive, skipped = _fetch(question["url"], Path(question["root"]), start, question["ids"], note_progress)
        answer(alive=alive, error="; ".join(skipped))
    except (OSError, ValueError, ImportError) as error:
        answer(error=getattr(error, "strerror", None) or str(error))


def _fetch(
    url: str, root: Path, start: ev.RunStart, ids: list[str], on_progress: Callable[[object], None]
) -> tuple[list[str], list[str]]:
    """Returns the attempts that are alive, and what could not be read."""
    from eventbus._record.stores.index import StoredRecord

    has_an_id = names_ids(ids)

    def is_wanted(folder: str) -> bool:
        return has_an_id(folder) or (not ids and folder.startswith(f"{file_stem(start.name)}-"))

    skipped: dict[object, str] = {}
    record = StoredRecord(url, skipped.__setitem__, on_progress, is_wanted)
    catalog = Catalog([record], on_progress, warn=skipped.__setitem__)
    catalog.refresh()
    runs = [run for run in catalog.runs if ids or _may_be_continued(run, start)]
    attempts = [attempt for run in runs for attempt in run.attempts]
    alive = _alive_among(attempts, catalog, start.time, on_progress)
    root.mkdir(parents=True, exist_ok=True)
    local = quiet_catalog(folders_with_ids(root, {run.id for run in runs}))
    files = {each.key: file_of(each) for each in local.known.attempts}
    for attempt in attempts:
        _copy(attempt, root, files.get(attempt.key), on_progress)
    skipped.pop(record, None)  # an outage that has passed
    return alive, list(skipped.values())


def _may_be_continued(run: RunRecord, start: ev.RunStart) -> bool:
    has_its_settings = any(fingerprint(each.start) == fingerprint(start) for each in run.attempts)
    return has_its_settings and could_go_on_from(run, start.step)


def _alive_among(
    attempts: list[Attempt], catalog: Catalog, now: float, on_progress: Callable[[object], None]
) -> list[str]:
    """A job that has just spoken may be alive, or may be the pod that this one replaces. Its next part decides."""
    unseen = {each: each.time for each in attempts if each.status is None and process_lives(each.start) is None}

    def has_spoken(attempt: Attempt) -> bool:
        return attempt.time > max(unseen[attempt], now)

    def is_awaited(attempt: Attempt) -> bool:
        return (
            attempt.status is None and not has_spoken(attempt) and time.time() < attempt.heard_at + _SECONDS_FOR_A_SIGN
        )

    if any(map(is_awaited, unseen)):
        print("\n" + _WAITING, flush=True)
    while any(map(is_awaited, unseen)) or catalog.is_cut_off:
        time.sleep(2.0)
        catalog.refresh(fully=True)
        if not catalog.is_cut_off:
            on_progress(None)
    return [each.start.run for each in unseen if has_spoken(each) and each.status in (None, "finished")]


def _copy(attempt: Attempt, root: Path, path: Path | None, on_progress: Callable[[object], None]) -> None:
    from eventbus._record.stores.sent import Sent, SentFile, digest_of

    sources = [source for source, _ in attempt.parts]
    if path is None:
        folder = folder_of_run(root, attempt.run.name, attempt.run.id, attempt.run.first_attempt)
        paths = (attempt_path(folder, number) for number in itertools.count(attempt.start.number or 1))
        path = next(each for each in paths if not each.exists())
    ledger = SentFile(root, path)
    with ledger.locked(_PATIENCE_SECONDS):
        if path.exists():
            is_our_own = not (ledger.load() or Sent()).is_fetched
            if is_our_own or path.stat().st_size == sum(part.end.offset for _, part in attempt.parts):
                return
        with sources[0].open_file() as file:
            first_line = file.read().partition(b"\n")[0] + b"\n"
        ledger.save(Sent(is_fetched=True, first_bytes=digest_of(first_line)))
        with replacing_file(path) as copy:
            for source in sources:
                with source.open_file() as file:
                    while data := file.read(2**20):
                        on_progress(copy.write(data))
    mark_settings(path.parent, attempt.start)
    if len(sources) == 1 and (summary := sources[0].read_summary()):
        replace_file(Path(summaries.beside(path)), summary)
    os.utime(path, (attempt.heard_at, attempt.heard_at))
