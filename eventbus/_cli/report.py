"""`eventbus report`: gathers what the page shows about each run."""

import time
from collections import Counter, deque
from collections.abc import Sequence
from pathlib import Path

from eventbus import events as ev
from eventbus._cli.files import no_events, progress, replacing
from eventbus._cli.report_page import Reported, page
from eventbus._recording.histories import Recording, WholeRun
from eventbus._recording.timing import SILENCE_SECONDS
from eventbus._recording.traces import process_lives
from eventbus._state.runs import Attempt, RunRecord

_MOST_ALERTS, _MOST_SAMPLES, _MOST_PASSES = 200, 10, 20


def report(paths: Sequence[Path], output: Path) -> int:
    with progress("reading", paths, passes=2) as on_progress, replacing(output, paths) as draft:
        recording = Recording(paths, on_progress)
        if empty := recording.empty_files():
            raise no_events(Path(empty[0]))
        gathered = {run: _Gathered(run) for run in recording.runs.all}
        for attempt, events in recording.kept_events():
            gathered[attempt.run].add(attempt, events)
        draft.write_text(
            page([gathered[run].reported(label) for run, label in _labels(recording, list(map(str, paths))).items()]),
            encoding="utf-8",
        )
    return 0


def _labels(recording: Recording, sources: list[object]) -> dict[RunRecord, str]:
    """In the order of the files. Runs of one name that each have a file of their own are told apart by it."""
    labels = recording.runs.labels()
    labels = dict(sorted(labels.items(), key=lambda each: sources.index(each[0].attempts[0].source)))
    names = Counter(run.name for run in labels)
    files = Counter(name for name, _ in {(run.name, run.main.source) for run in labels})
    return {
        run: f"{run.name} ({run.main.source})" if 1 < names[run.name] == files[run.name] else labels[run]
        for run in labels
    }


class _Gathered:
    def __init__(self, run: RunRecord) -> None:
        self._run, self._whole = run, WholeRun(run, run.main)
        self._ends: dict[Attempt, ev.RunEnd] = {}
        self._alerts: deque[ev.Alert] = deque(maxlen=_MOST_ALERTS)
        self._samples: deque[ev.Sample] = deque(maxlen=_MOST_SAMPLES)
        self._passes: deque[ev.EvalEnd | ev.PredictEnd] = deque(maxlen=_MOST_PASSES)

    def add(self, attempt: Attempt, events: list[ev.Event]) -> None:
        only_looked = attempt.only_looked
        for event in events:
            if type(event) is ev.Alert:
                self._alerts.append(event)
            elif type(event) is ev.Sample:
                self._samples.append(event)
            elif type(event) is ev.RunEnd:
                self._ends[attempt] = event
            elif type(event) is ev.PredictEnd or (type(event) is ev.EvalEnd and only_looked):
                self._passes.append(event)
        if not only_looked:  # its results stay off the curves, since they may be of other weights
            self._whole.add(attempt, events)

    def reported(self, label: str) -> Reported:
        main = self._run.main
        if main.status is None and (time.time() - main.time > SILENCE_SECONDS or process_lives(main.start) is False):
            self._whole.add(main, [main.end_without_word("it was killed, or its node was lost")])
        attempts = [(attempt, self._ends.get(attempt)) for attempt in self._run.attempts]
        return Reported(self._whole.state(label), attempts, self._alerts, self._samples, self._passes)
