"""Maps one run's events to TensorBoard's tags."""

from collections.abc import Sequence
from pathlib import Path

from eventbus import events as ev
from eventbus._state.snapshot import RunState
from eventbus.sinks.tensorboard.folders import choose_folder
from eventbus.sinks.tensorboard.writer import EventWriter


class RunWriter:
    def __init__(self, root: Path, first: ev.Event) -> None:
        started = isinstance(first, ev.RunStart)
        resumes = first.step > 0 and (started or first.step > 1)
        # A fresh run marks its start too: TensorBoard's Python loader ignores the first mark it sees.
        first_step = first.step + started if resumes else 0
        trains = not isinstance(first, ev.RunStart) or first.task == "train"
        folder = choose_folder(root, resumes=resumes)
        self._writer = EventWriter(folder, first.time, first_step if trains or not resumes else None)

    def write(self, events: Sequence[ev.Event], state: RunState) -> None:
        scalars = self._writer.scalars
        for event in events:
            if type(event) is ev.Step or type(event) is ev.Log:
                scalars("train/", event.metrics, event.step, event.time)
            elif isinstance(event, ev.EvalEnd | ev.PredictEnd):
                split = "train_eval" if event.split == "train" else event.split
                scalars(f"{split}/", event.metrics, event.step, event.time)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
