"""`eventbus stop`: asks a running job to save and stop."""

import contextlib
import time
from pathlib import Path

from eventbus._record.finding import Finder
from eventbus._record.liveness import is_alive
from eventbus._record.outline import outline_of
from eventbus._record.stop_requests import HEEDED, StopRequest
from eventbus._state.attempts import Attempt
from eventbus._view.format import one_line

_SECONDS_FOR_AN_ANSWER = 15.0


def stop(run: str, folder: Path) -> int:
    path, attempt = _running(run, folder)
    answer = StopRequest(path, attempt.start.run).ask_and_wait(_SECONDS_FOR_AN_ANSWER)
    silence = "It has not answered. The request stays, but a job heeds only the user who started it."
    asked = f"Asked {attempt.start.name} ({attempt.start.id or attempt.start.run}) to stop."
    print(one_line(f"{asked} {answer or silence}"))
    return 0 if answer == HEEDED else 1


def _running(run: str, folder: Path) -> tuple[Path, Attempt]:
    is_path = Path(run).is_file() or "/" in run
    place = Path(run) if is_path else folder
    found = []
    for path in Finder([place], may_be_absent=True).files():
        with contextlib.suppress(OSError, ValueError):
            going = (each for each in outline_of(path) if each.trains and is_alive(each, time.time()))
            found += [
                (path, each) for each in going if is_path or run in (each.start.name, each.start.id, each.start.run)
            ]
    if not found:
        raise ValueError(f"no run is going in {place}" + ("" if is_path else f" with the name or id {run!r}"))
    if len(found) > 1:
        ids = ", ".join(f"{each.start.run} ({each.start.name})" for _, each in found)
        raise ValueError(f"{len(found)} runs are going, so give an id: {ids}")
    return found[0]
