"""Writes each run to a TensorBoard folder."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ConfigDict, Field, field_validator
from pydantic.dataclasses import dataclass

from eventbus import RunState, Sink
from eventbus import events as ev
from eventbus._view.paths import file_stem, run_stem, target_path
from eventbus._view.urls import Place, place_of
from eventbus.extending import Rows, local_target, require, url_of
from eventbus.sinks._placing import default_folder
from eventbus.sinks.tensorboard.folders import Board

if TYPE_CHECKING:
    from eventbus.sinks.tensorboard.attempt import Attempt


@dataclass(config=ConfigDict(extra="forbid"))
class TensorBoardSink(Sink):
    """Event files for TensorBoard."""

    path: Path | str | None = Field(None, description="the run's folder; runs/<name> by default")
    _: KW_ONLY
    layout: Literal["flat", "keras"] = Field("flat", description="keras gives each split a sub-run")

    overflow = "wait"
    min_interval = 5.0  # as often as TensorBoard looks at its files
    is_durable = takes_rows = fields_are_options = True

    @field_validator("path", mode="plain")
    @classmethod
    def _keep_url(cls, target: Any) -> Place | None:
        return None if (given := target_path(target)) is None else place_of(given)

    def __post_init__(self) -> None:
        require("the tensorboard sink", "tensorboard", "tensorboardX", "crc32c", "numpy")

    def open(self) -> None:
        # Imported now: a fork during an import on another thread can hang the child.
        import_module("eventbus.sinks.tensorboard.attempt")
        self._target = None if self.path is None else local_target(self.path)
        self._boards: dict[Path, Board] = {}
        self._attempts: dict[tuple[str, float | None], Attempt] = {}
        """Also those that have ended, since events may follow an end."""
        self._unended: dict[Attempt, RunState] = {}

    def output_paths(self, start: ev.RunStart) -> list[Path]:
        return [] if self._target is None else [self._target]

    def write(self, events: Sequence[ev.Event | Rows], state: RunState) -> None:
        from eventbus.sinks.tensorboard.attempt import Attempt

        key = state.run, state.start.time
        if key not in self._attempts:
            if not events:
                return
            self._attempts[key] = Attempt(self._board_for(state), keras=self.layout == "keras")
        attempt = self._attempts[key]
        self._unended[attempt] = state
        attempt.write(events, state, is_last=state.end is not None)
        if state.end is not None:
            del self._unended[attempt]

    def _board_for(self, state: RunState) -> Board:
        above = self._target or default_folder(state)
        if url_of(above) is not None:  # other machines' runs are out of sight, so only the id can keep them apart
            root = above / run_stem(state.name, state.id)
        else:
            root = self._target or above / file_stem(state.name)
        if root not in self._boards:
            self._boards[root] = Board(root, is_replay=self.bus_context.is_replay)
        return self._boards[root]

    def close(self) -> None:
        for attempt, state in self._unended.items():
            attempt.write([], state, is_last=True)
