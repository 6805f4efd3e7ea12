"""Writes each run to a TensorBoard folder."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field
from pydantic.dataclasses import dataclass

from eventbus import events as ev
from eventbus._delivery.builtin import OPTIONS, BuiltinSink
from eventbus._recording.files import safe_name
from eventbus._state.snapshot import RunState
from eventbus._support.optional import require

if TYPE_CHECKING:
    from eventbus.sinks.tensorboard.run import RunWriter


@dataclass(config=OPTIONS)
class TensorBoardSink(BuiltinSink):
    """Event files for TensorBoard."""

    path: Path | None = Field(None, description="the run's folder; runs/<name> by default")
    _: KW_ONLY
    layout: Literal["flat", "keras"] = Field("flat", description="keras gives each split a sub-run")

    overflow = "wait"
    min_interval = 2.0

    def __post_init__(self) -> None:
        require("the tensorboard sink", "tensorboard", "tensorboardX", "crc32c")

    def _file_for(self, name: str) -> Path:
        return (self.path or Path("runs", safe_name(name))).expanduser()

    def open(self) -> None:
        # Imported now: a fork during an import on another thread can hang the child.
        self._new_writer: type[RunWriter] = import_module("eventbus.sinks.tensorboard.run").RunWriter
        self._base = Path.cwd()
        self._runs: dict[str, RunWriter] = {}

    def write(self, events: Sequence[ev.Event], state: RunState) -> None:
        if not events:
            return
        if events[0] is state.start:
            self._close(state.run)
        if state.run not in self._runs:
            root = self._base / self._file_for(state.name)
            self._runs[state.run] = self._new_writer(root, state.start or events[0], keras=self.layout == "keras")
        try:
            self._runs[state.run].write(events, state)
        finally:
            if state.end is not None:
                self._close(state.run)

    def close(self) -> None:
        for run in list(self._runs):
            self._close(run)

    def _close(self, run: str) -> None:
        if run in self._runs:
            self._runs.pop(run).close()
