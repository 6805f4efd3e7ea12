"""Follows one validation, test or prediction, which may go through several loaders."""

from typing import Any

from eventbus import Session
from eventbus.adapters._framework import PassTask
from eventbus.adapters._splits import without_prefixes
from eventbus.adapters.lightning._logged import Logged
from eventbus.adapters.lightning._trainer import PREFIXES, splits_of


class Passes:
    """Each loader is a split of its own."""

    def __init__(self, session: Session, trainer: Any, stage: str) -> None:
        self._session, self._stage = session, stage
        self._task: PassTask = "predict" if stage == "predict" else "evaluate"
        self._logged = None if stage == "predict" else Logged(trainer)
        loaders, batches = getattr(trainer, f"{stage}_dataloaders"), getattr(trainer, f"num_{stage}_batches")
        self._splits = splits_of(stage, loaders, batches)
        self._start_loader(0)

    def _start_loader(self, index: int) -> None:
        self._index, self._pass = index, self._session.begin_pass(self._task, *self._splits[index])

    def start_batch(self, loader: int) -> None:
        if loader != self._index:
            self._end_loader()
            self._start_loader(loader)

    def end_batch(self) -> None:
        if self._logged is not None:  # what Lightning does not reduce, we average
            self._pass.add(self._named(self._logged.per_batch(also_reduced=False)))
        self._pass.advance()

    def _end_loader(self) -> None:
        loader = self._index if len(self._splits) > 1 else None
        if self._logged is not None:
            self._session.note_modes(self._logged.modes())
        self._pass.set(self._reduced(loader), self._weights(loader))
        self._pass.end()

    def end(self) -> None:
        self._end_loader()
        if len(self._splits) > 1 and (overall := self._reduced(None)):
            self._pass = self._session.begin_pass(self._task, self._stage)
            self._pass.set(overall, self._weights(None))
            self._pass.end()

    def _reduced(self, loader: int | None) -> dict[str, Any]:
        return {} if self._logged is None else self._named(self._logged.of_loader(loader))

    def _weights(self, loader: int | None) -> dict[str, Any]:
        if self._logged is None or self._session.start.world_size == 1:
            return {}
        return self._named(self._logged.weights_of_loader(loader))

    def _named(self, values: dict[str, Any]) -> dict[str, Any]:
        return without_prefixes(values, *PREFIXES[self._stage])
