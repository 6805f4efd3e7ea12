"""`eventbus stop`: asks a running job to save and stop."""

import contextlib
import time
from pathlib import Path

from eventbus._recording.finding import Finder
from eventbus._recording.outline import outline_of
from eventbus._recording.stop_requests import HEEDED, StopRequest
from eventbus._recording.traces import may_be_going
from eventbus._state.runs import Attempt
from eventbus._view.format import one_line

_SECONDS_FOR_AN_ANSWER = 15.0


def stop(run: str, folder: Path) -> int:
    path, attempt = _running(run, folder)
    request, deadline = StopRequest(path, attempt.start.run), time.monotonic() + _SECONDS_FOR_AN_ANSWER
    request.ask()
    while (answer := request.answer()) is None and time.monotonic() < deadline and request.is_pending:
        time.sleep(0.05)
    if answer is None and not request.is_pending:  # the job has ended, and cleared it away
        answer = HEEDED
    elif answer is not None:
        request.withdraw()
    silence = "It has not answered. The request stays, but a job heeds only the user who started it."
    asked = f"Asked {attempt.start.name} ({attempt.start.id or attempt.start.run}) to stop."
    print(one_line(f"{asked} {(answer or silence).strip()}"))
    return 0 if answer is not None and answer.strip() == HEEDED else 1


def _running(run: str, folder: Path) -> tuple[Path, Attempt]:
    is_path = Path(run).is_file() or "/" in run
    place = Path(run) if is_path else folder
    found = []
    for path in Finder([place], may_be_absent=True).files():
        with contextlib.suppress(OSError, ValueError):
            going = filter(may_be_going, outline_of(path, quiet=True))
            found += [
                (path, each) for each in going if is_path or run in (each.start.name, each.start.id, each.start.run)
            ]
    if not found:
        raise ValueError(f"no run is going in {place}" + ("" if is_path else f" with the name or id {run!r}"))
    if len(found) > 1:
        ids = ", ".join(f"{each.start.run} ({each.start.name})" for _, each in found)
        raise ValueError(f"{len(found)} runs are going, so give an id: {ids}")
    return found[0]
