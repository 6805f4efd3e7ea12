"""A metric picker and smoothing, for a run that has ended. A kernel that is busy training could not answer them."""

from collections.abc import Callable
from typing import Any

import ipywidgets

from eventbus import RunState
from eventbus._view import chart
from eventbus._view import format as fmt
from eventbus.sinks.notebook.page import CHART_INCHES


def controls(state: RunState, show: Callable[[bytes], None]) -> Any:
    names = [(fmt.clip(fmt.one_line(name), 60), name) for name in chart.metric_names(state)]
    metric = ipywidgets.Dropdown(options=names, description="Metric")
    smoothing = ipywidgets.FloatSlider(min=0, max=0.99, step=0.01, description="Smoothing", continuous_update=False)

    def redraw(_: object) -> None:
        show(chart.draw(chart.curves_of(state, metric.value), CHART_INCHES, smoothing.value))

    for control in (metric, smoothing):
        control.observe(redraw, "value")
    return ipywidgets.HBox([metric, smoothing])
