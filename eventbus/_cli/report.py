"""`eventbus report`: gathers what the page shows about each run."""

import dataclasses
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from pathlib import Path

from eventbus import events as ev
from eventbus._cli.files import no_events, progress, replacing
from eventbus._cli.report_page import Reported, page
from eventbus._recording.histories import Attempt, History, Recording
from eventbus._recording.writing import SILENCE_SECONDS
from eventbus._state.fold import RunFold

_MOST_ALERTS, _MOST_SAMPLES, _MOST_PASSES = 200, 10, 20


def report(paths: Sequence[Path], output: Path) -> int:
    with progress("reading", paths, passes=2) as on_progress, replacing(output, paths) as draft:
        found = [(path, run) for path in paths for run in _runs_in(path, on_progress)]
        uses = Counter(run.state.name for _, run in found)
        runs = [
            run if uses[run.state.name] == 1 else _renamed(run, f"{run.state.name} ({path})") for path, run in found
        ]
        draft.write_text(page(runs), encoding="utf-8")
    return 0


def _renamed(run: Reported, name: str) -> Reported:
    return run._replace(state=dataclasses.replace(run.state, name=name))


def _runs_in(path: Path, on_progress: Callable[[int], object]) -> list[Reported]:
    recording = Recording(path, on_progress)
    if not recording.histories:
        raise no_events(path)
    gathered = {history: _Gathered(history) for history in recording.histories}
    for attempt, event in recording:
        gathered[attempt.history].add(attempt, event)
    return [each.reported() for each in gathered.values()]


class _Gathered:
    """One fold takes all of a history's attempts. The last that trained gives the settings and the status."""

    def __init__(self, history: History) -> None:
        self._history = history
        trained = [each for each in history.attempts if each.trains]
        self._main = (trained or history.attempts)[-1]
        self._fold = RunFold(history.attempts[0].first)
        if isinstance(self._main.first, ev.RunStart):
            self._fold.apply(self._main.first)
        self._alerts: deque[ev.Alert] = deque(maxlen=_MOST_ALERTS)
        self._samples: deque[ev.Sample] = deque(maxlen=_MOST_SAMPLES)
        self._passes: deque[ev.EvalEnd | ev.PredictEnd] = deque(maxlen=_MOST_PASSES)

    def add(self, attempt: Attempt, event: ev.Event) -> None:
        if type(event) is ev.Alert:
            self._alerts.append(event)
        elif type(event) is ev.Sample:
            self._samples.append(event)
        elif type(event) is ev.PredictEnd or (type(event) is ev.EvalEnd and self._main.trains and not attempt.trains):
            self._passes.append(event)  # apart from the curves, since it may be of other weights
            return
        if attempt is self._main or type(event) not in (ev.RunStart, ev.RunEnd):
            self._fold.apply(event)

    def reported(self) -> Reported:
        last = self._main.last
        if self._fold.end is None and time.time() - last.time > SILENCE_SECONDS:
            self._fold.apply(ev.RunEnd(time=last.time, step=last.step, status="unknown"))
        attempts = [(attempt.first, attempt.last) for attempt in self._history.attempts]
        run = Reported(self._fold.snapshot(), attempts, self._alerts, self._samples, self._passes)
        return _renamed(run, self._history.label)
