"""Follows one validation, test or prediction, which may go through several loaders."""

from typing import Any

from eventbus._capture.deferred import Value
from eventbus._capture.means import Means
from eventbus._run.reporter import Reporter, Task
from eventbus.adapters._framework import without_prefixes
from eventbus.adapters._passes import Progress
from eventbus.adapters.lightning._logged import Logged
from eventbus.adapters.lightning._trainer import PREFIXES, splits_of


class Passes:
    """Each loader is a split of its own."""

    def __init__(self, reporter: Reporter, trainer: Any, stage: str) -> None:
        self._reporter, self._stage = reporter, stage
        self._task: Task = "predict" if stage == "predict" else "evaluate"
        self._logged = None if stage == "predict" else Logged(trainer)
        loaders, batches = getattr(trainer, f"{stage}_dataloaders"), getattr(trainer, f"num_{stage}_batches")
        self._splits = splits_of(stage, loaders, batches)
        self._start_loader(0)

    def _start_loader(self, index: int) -> None:
        self._index, self._per_batch = index, Means()
        self._progress = Progress(self._reporter, self._task, *self._splits[index])

    def start_batch(self, loader: int) -> None:
        if loader != self._index:
            self._end_loader()
            self._start_loader(loader)

    def end_batch(self) -> None:
        if self._logged is not None:  # what Lightning does not reduce, we average
            self._per_batch.add(self._reporter.read(self._logged.per_batch(also_reduced=False)))
        self._progress.advance()

    def _end_loader(self) -> None:
        reduced = self._reduced(self._index if len(self._splits) > 1 else None)
        self._progress.end(self._named(self._per_batch.metrics(reduced)))

    def end(self) -> None:
        self._end_loader()
        if len(self._splits) > 1 and (overall := self._reduced(None)):
            Progress(self._reporter, self._task, self._stage, None).end(self._named(overall))

    def _reduced(self, loader: int | None) -> dict[str, Value]:
        return {} if self._logged is None else self._reporter.read(self._logged.of_loader(loader))

    def _named(self, values: dict[str, Value]) -> dict[str, Value]:
        return without_prefixes(values, *PREFIXES[self._stage])
