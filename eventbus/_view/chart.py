"""Draws curves from a run's bounded history, for light and dark backgrounds alike.

Only matplotlib's Figure API is used, so the user's backend, figures and settings are left alone.
"""

import io
import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from eventbus._state.history import Bucket
from eventbus._state.snapshot import RunState
from eventbus._view import format as fmt
from eventbus._view import phrases

COLOURS = ("#3b82f6", "#f59e0b", "#10b981", "#a855f7", "#ec4899", "#06b6d4", "#84cc16", "#a16207")
_GREY, _RED = "#858b95", "#ef4444"
_FONT = font_manager.FontProperties(family=["DejaVu Sans"], size=9)
_TEXT: dict[str, Any] = {"fontproperties": _FONT, "color": _GREY, "usetex": False, "parse_math": False}
_LARGEST = 1e150  # well short of where matplotlib's arithmetic overflows
_drawing = threading.Lock()


class Curve(NamedTuple):
    label: str
    buckets: Sequence[Bucket]
    is_evaluation: bool
    colour: str


def metric_names(state: RunState) -> list[str]:
    """What can be drawn, the loss first. An evaluation's metric goes with the training one of its name."""
    names = [*state.training_history, *(name.partition("/")[2] for name in state.evaluated_history)]
    drawable = [name for name in dict.fromkeys(names) if not phrases.is_speed_figure(name)]
    return sorted(drawable, key=lambda name: name != phrases.loss_name(state))


def curves_of(state: RunState, metric: str) -> list[Curve]:
    found = [(metric, state.training_history[metric], False)] if metric in state.training_history else []
    found += [(name, each, True) for name, each in state.evaluated_history.items() if name.partition("/")[2] == metric]
    return [Curve(*curve, colour) for curve, colour in zip(found, COLOURS, strict=False)]


class LiveChart:
    """Redraws ever more rarely as a run goes on, since drawing takes the GIL from training."""

    def __init__(self, inches: tuple[float, float]) -> None:
        self._inches = inches
        self._png: bytes | None = None
        self._due = 0.0
        self._drawn: list[Curve] = []

    def png(self, state: RunState) -> bytes | None:
        if state.end is not None or state.elapsed >= self._due:
            curves = next((curves_of(state, name) for name in metric_names(state)), [])
            if curves != self._drawn and any(len(curve.buckets) > 1 for curve in curves):
                self._png, self._drawn = draw(curves, self._inches), curves
                self._due = state.elapsed + min(max(2.0, state.elapsed / 2), 30.0)
        return self._png


def draw(curves: Sequence[Curve], inches: tuple[float, float], smoothing: float = 0.0) -> bytes:
    """A PNG with a clear background. A band shows each stretch's extremes, and a red cross NaN or infinity."""
    values = [value for curve in curves for each in curve.buckets if each.size for value in (each.low, each.high)]
    logarithmic = bool(values) and min(values) > 0 and max(values) > 100 * min(values)
    with _drawing:
        figure = Figure(inches, dpi=144, frameon=False)
        figure.set_layout_engine("none")
        left, bottom = 0.68 / inches[0], 0.28 / inches[1]
        axes = figure.add_axes((left, bottom, 0.97 - left, 1 - 2 * bottom), frame_on=False)
        for curve in curves:
            _plot(axes, curve, smoothing, logarithmic)
        _label(axes, curves, logarithmic)
        file = io.BytesIO()
        FigureCanvasAgg(figure).print_png(file, pil_kwargs={"compress_level": 3})  # type: ignore[no-untyped-call]
    return file.getvalue()


def _plot(axes: Any, curve: Curve, smoothing: float, logarithmic: bool) -> None:
    def heights(values: Sequence[float]) -> list[float]:
        return [math.log10(value) if logarithmic else max(-_LARGEST, min(value, _LARGEST)) for value in values]

    if finite := [bucket for bucket in curve.buckets if bucket.size]:
        steps, _, means, lows, highs, _ = zip(*finite, strict=True)
        places = list(map(float, steps))
        axes.fill_between(places, heights(lows), heights(highs), color=curve.colour, alpha=0.2, linewidth=0.5)
        line = heights(means) if curve.is_evaluation else _smoothed(heights(means), smoothing)
        marker = "o" if (curve.is_evaluation and len(finite) <= 40) or len(finite) == 1 else ""
        style = "--" if curve.is_evaluation else "-"
        axes.plot(places, line, color=curve.colour, linewidth=1.2, linestyle=style, marker=marker, markersize=3.5)
    if broken := [float(bucket.step) for bucket in curve.buckets if bucket.nonfinite is not None]:
        axes.plot(broken, [0.97] * len(broken), "x", color=_RED, markersize=5, transform=axes.get_xaxis_transform())


def _smoothed(values: list[float], smoothing: float) -> list[float]:
    total = weight = 0.0
    smoothed = []
    for value in values:
        total, weight = total * smoothing + value, weight * smoothing + 1
        smoothed.append(total / weight)
    return smoothed


def _label(axes: Any, curves: Sequence[Curve], logarithmic: bool) -> None:
    """As plain text and lines: matplotlib's own ticks and legend would take most of the time."""
    axes.set_axis_off()
    for step in _ticks(axes.get_xlim(), whole=True):
        axes.text(step, -0.03, fmt.number(step), transform=axes.get_xaxis_transform(), ha="center", va="top", **_TEXT)
    heights, across = _ticks(axes.get_ylim(), whole=logarithmic), axes.get_yaxis_transform()
    for height in heights:
        value = 10 ** min(height, 308) if logarithmic else height
        axes.text(-0.01, height, f"{value:.4g}", transform=across, ha="right", va="center", **_TEXT)
    axes.set_autoscale_on(False)
    axes.hlines(heights, 0, 1, transform=across, color=_GREY, alpha=0.25, linewidth=0.6, zorder=0)
    labels = {_drawable(curve.label): curve.colour for curve in curves}
    anchor, room = "axes fraction", int(axes.figure.get_figwidth() * 12) // max(1, len(labels)) - 4
    for index, (label, colour) in enumerate(labels.items()):
        place = {"xy": (1, 0) if index else (0, 1.04), "xycoords": anchor, "va": "bottom"}
        anchor = axes.annotate(f"● {fmt.clip(label, max(8, room))}  ", **place, **{**_TEXT, "color": colour})


def _ticks(limits: tuple[float, float], *, whole: bool) -> list[float]:
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1).tick_values(*limits)
    return [float(tick) for tick in ticks if limits[0] <= tick <= limits[1]]


def _drawable(text: str) -> str:
    font = font_manager.get_font(font_manager.findfont(_FONT))
    return "".join(each if font.get_char_index(ord(each)) else "?" for each in fmt.one_line(text))
