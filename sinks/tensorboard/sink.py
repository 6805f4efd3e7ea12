"""Writes each run to a TensorBoard folder."""

import contextlib
from collections.abc import Sequence
from dataclasses import KW_ONLY
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

from eventbus import RunState, Sink
from eventbus import events as ev
from eventbus._view.paths import DEFAULT_FOLDER
from eventbus.extending import Rows, require
from eventbus.sinks._placing import local_path, may_still_change_run, start_of

if TYPE_CHECKING:
    from eventbus.sinks.tensorboard.run import RunWriter

_MOST_HELD = 1000


@dataclass(config=ConfigDict(extra="forbid"))
class TensorBoardSink(Sink):
    """Event files for TensorBoard."""

    path: Path | None = Field(None, description="the run's folder; runs/<name> by default")
    _: KW_ONLY
    layout: Literal["flat", "keras"] = Field("flat", description="keras gives each split a sub-run")

    overflow = "wait"
    min_interval = 2.0
    is_durable = takes_rows = fields_are_options = True

    def __post_init__(self) -> None:
        require("the tensorboard sink", "tensorboard", "tensorboardX", "crc32c", "numpy")

    def open(self) -> None:
        # Imported now: a fork during an import on another thread can hang the child.
        import_module("eventbus.sinks.tensorboard.run")
        self._target = local_path(self.path or DEFAULT_FOLDER)
        self._writers: dict[str, RunWriter] = {}
        self._starts: dict[str, ev.RunStart | None] = {}
        self._held: dict[str, tuple[list[ev.Event | Rows], RunState]] = {}
        """The first events of attempts whose folder is not yet known."""

    def output_paths(self, start: ev.RunStart) -> list[Path]:
        return [self._target]

    def write(self, events: Sequence[ev.Event | Rows], state: RunState) -> None:
        if self._starts.setdefault(state.run, state.start) is not state.start:  # a new attempt with an old one's id
            self._close(state.run)
            self._starts[state.run] = state.start
        if state.run not in self._writers and (events or state.run in self._held):
            held = self._held.setdefault(state.run, ([], state))[0]
            if may_still_change_run(state) and len(held) < _MOST_HELD:
                self._held[state.run] = [*held, *events], state
                return
        self._write_held(state)
        if state.run in self._writers:
            self._writers[state.run].write(events, state)
        if state.end is not None:
            self._close(state.run)

    def _write_held(self, state: RunState) -> None:
        """The writer is kept from before its first write, so that a second try does not claim a second folder."""
        from eventbus.sinks.tensorboard.folders import claimed_folder, default_root
        from eventbus.sinks.tensorboard.run import RunWriter

        if state.run not in self._held:
            return
        with contextlib.ExitStack() as claim:
            if state.run not in self._writers:
                root = self._target if self.path else claim.enter_context(default_root(self._target, state.name))
                folder = claim.enter_context(claimed_folder(root, state, self.bus_context))
                self._writers[state.run] = RunWriter(folder, start_of(state), keras=self.layout == "keras")
            self._writers[state.run].write(self._held[state.run][0], state)
        del self._held[state.run]

    def _close(self, run: str) -> None:
        if run in self._held:
            self._write_held(self._held[run][1])
        self._starts.pop(run, None)
        if run in self._writers:
            self._writers.pop(run).close()

    def close(self) -> None:
        for run in [*self._held, *self._writers]:
            self._close(run)
