"""Keeps each run's output up to date."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from importlib import import_module
from time import monotonic
from typing import Any

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

from eventbus import RunState, Sink
from eventbus import events as ev
from eventbus._view import cell
from eventbus._view.kernel import running_kernel
from eventbus.extending import is_installed, require

_SHORTEST_REFRESH_SECONDS = 0.25
_LONGEST_REFRESH_SECONDS = 5.0


@dataclass(config=ConfigDict(extra="forbid"))
class NotebookSink(Sink):
    """Progress, results and curves in a notebook's output."""

    _: KW_ONLY
    refresh_seconds: float = Field(1.0, ge=_SHORTEST_REFRESH_SECONDS, description="the shortest time between updates")
    controls: bool | None = Field(None, description="offer the widgets of eventbus.show after the run")

    event_types = (ev.Message, ev.PredictEnd)
    replaces_progress_bar = fields_are_options = True

    def __post_init__(self) -> None:
        require("the notebook sink", "notebook", "IPython")

    def check_environment(self) -> None:
        if running_kernel() is None:
            raise ValueError("this is not a notebook's kernel")

    def open(self) -> None:
        self.check_environment()
        self.min_interval = self.refresh_seconds
        self._outputs: dict[str, _Output] = {}
        self._charts = import_module("eventbus._view.chart") if is_installed("PIL") else None
        is_possible = self._charts is not None and is_installed("ipywidgets")
        self._controls = import_module("eventbus._view.controls") if self.controls and is_possible else None

    def prepare_run(self, run: str) -> None:
        # From another thread, a new output would land in whichever cell is then running.
        self._outputs[run] = _Output(self._charts, self._controls)

    def write(self, events: Sequence[ev.Event], state: RunState) -> None:
        if state.run not in self._outputs:
            self.prepare_run(state.run)
        output = self._outputs[state.run] if state.end is None else self._outputs.pop(state.run)
        output.update(state)
        self.min_interval = max(self.refresh_seconds, min(state.elapsed / 4, _LONGEST_REFRESH_SECONDS))


class _Output:
    def __init__(self, charts: Any, controls: Any) -> None:
        display = import_module("IPython.display").display
        self._chart = charts and charts.LiveChart(cell.CHART_INCHES)
        self._controls = controls
        self._handle = display({"text/html": "starting", "text/plain": "starting"}, raw=True, display_id=True)
        self._controls_handle = controls and display({"text/plain": ""}, raw=True, display_id=True)
        self._shown: dict[str, str] = {}
        self._shown_at = -math.inf

    def update(self, state: RunState) -> None:
        # A flush calls the sink at once, and the server drops output that comes too fast.
        if state.end is None and monotonic() - self._shown_at < _SHORTEST_REFRESH_SECONDS:
            return
        chart = self._chart and self._chart.png(state)
        self._show(state, chart, self._chart and self._chart.drawn_from)
        if state.end is not None and chart and self._controls:
            controls: Any = self._controls.Controls(lambda: self._show(state, controls.chart(state)))
            controls.chart(state)
            self._controls_handle.update(controls.box)

    def _show(self, state: RunState, chart: bytes | None, charted: RunState | None = None) -> None:
        content = cell.render(state, chart, charted)
        if content != self._shown:
            self._shown, self._shown_at = content, monotonic()
            self._handle.update(content, raw=True)
