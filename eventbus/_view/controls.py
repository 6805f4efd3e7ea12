"""A metric picker and smoothing. They need a kernel that is not busy training, and are not saved with a notebook."""

from collections.abc import Callable

import ipywidgets

from eventbus._state.snapshot import RunState
from eventbus._view import chart, curves
from eventbus._view import format as fmt
from eventbus._view.cell import CHART_INCHES


class Controls:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._metric = ipywidgets.Dropdown(description="Metric")
        self._smoothing = ipywidgets.FloatSlider(max=0.99, step=0.01, description="Smoothing", continuous_update=False)
        self.box = ipywidgets.HBox([self._metric, self._smoothing])
        self._is_updating = False
        for widget in self.box.children:
            widget.observe(lambda _: None if self._is_updating else on_change(), "value")

    def chart(self, state: RunState) -> bytes | None:
        """The chosen metric's. This also offers the metrics that the run has by now."""
        charts, chosen = curves.charts_of(state), self._metric.value
        options = tuple((fmt.short(name, 60), name) for name in charts)
        if options != tuple(self._metric.options):
            self._is_updating = True
            self._metric.options = options
            self._metric.value = chosen = chosen if chosen in charts else next(iter(charts), None)
            self._is_updating = False
        return chart.draw([charts[chosen]], CHART_INCHES, self._smoothing.value) if chosen in charts else None
