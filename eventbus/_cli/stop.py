"""`eventbus stop`: asks a running job to save and stop."""

import time
from pathlib import Path

from eventbus._record.catalog import Catalog, file_of
from eventbus._record.liveness import is_alive
from eventbus._record.naming import runs_named
from eventbus._record.stop_requests import HEEDED, StopRequest
from eventbus._state.attempts import RunRecord
from eventbus._view.format import one_line

_SECONDS_FOR_AN_ANSWER = 15.0


def stop(name: str, folder: Path) -> int:
    run = _running(name, folder)
    answer = StopRequest(file_of(run.main), run.main.start.run).ask_and_wait(_SECONDS_FOR_AN_ANSWER)
    silence = "It has not answered. The request stays, but a job heeds only the user who started it."
    print(one_line(f"Asked {run.name} ({run.unique_id}) to stop. {answer or silence}"))
    return 0 if answer == HEEDED else 1


def _running(name: str, folder: Path) -> RunRecord:
    is_path = Path(name).is_file() or ("/" in name and Path(name).exists())
    place = Path(name) if is_path else folder
    catalog = Catalog([place.absolute()], may_be_absent=True)
    catalog.refresh()
    going = [run for run in catalog.runs if run.trains and is_alive(run.main, time.time())]
    named = set(catalog.runs if is_path else runs_named(name, catalog.runs))
    # A job that has started over under its id is still known by that id.
    found = [run for run in going if run in named] or [run for run in going if run.id == name]
    if not found:
        raise ValueError(f"no run is going in {place}" + ("" if is_path else f" with the name or id {name!r}"))
    if len(found) > 1:
        ids = ", ".join(f"{run.main.start.run} ({run.name})" for run in found)
        raise ValueError(f"{len(found)} runs are going, so give an id: {ids}")
    return found[0]
