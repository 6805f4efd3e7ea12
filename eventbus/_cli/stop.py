"""`eventbus stop`: asks a running job to save and stop."""

import time
from pathlib import Path

from eventbus._record.catalog import Catalog
from eventbus._record.liveness import is_alive, process_lives
from eventbus._record.naming import runs_named
from eventbus._record.stop_requests import HEEDED
from eventbus._state.attempts import RunRecord
from eventbus._view.format import one_line
from eventbus._view.urls import Place, place_of, shown_url, url_in

_SECONDS_HERE = 15.0
_SECONDS_ELSEWHERE = 75.0  # NFS may hide a new file for a minute, and a store is asked every 30 s


def stop(name: str, folder: Place) -> int:
    """Returns 1 only if the job is known not to stop."""
    run = _running(name, folder)
    attempt, source = run.main, run.main.source
    is_here = bool(process_lives(attempt.start)) and url_in(source.path) is None
    print(one_line(f"Asked {run.shown_name} ({run.unique_id}) to stop."), end=" ", flush=True)
    answer = source.ask_to_stop(attempt.start.run, _SECONDS_HERE if is_here else _SECONDS_ELSEWHERE)
    unknown = "It has not answered yet, and may still do it. The request stays, but a job heeds only its own user's."
    print(one_line(answer or unknown))
    return 0 if answer in (HEEDED, None) else 1


def _running(name: str, folder: Place) -> RunRecord:
    is_path = url_in(name) is not None or Path(name).is_file() or ("/" in name and Path(name).exists())
    place = place_of(name) if is_path else folder
    catalog = Catalog([place.absolute() if isinstance(place, Path) else place], may_be_absent=True)
    catalog.refresh()
    going = [run for run in catalog.runs if run.trains and is_alive(run.main, time.time())]
    named = set(catalog.runs if is_path else runs_named(name, catalog.runs))
    # A job that has started over or branched under an id is still known by that id.
    found = [run for run in going if run in named] or [run for run in going if name in run.ids]
    if not found:
        called = "" if is_path else f" with the name or id {name!r}"
        raise ValueError(f"no run is going in {shown_url(str(place))}{called}")
    if len(found) > 1:
        ids = ", ".join(f"{run.main.start.run} ({run.name})" for run in found)
        raise ValueError(f"{len(found)} runs are going, so give an id: {ids}")
    return found[0]
