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
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox, BboxTransform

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
                self._due = state.elapsed + min(max(3.0, 2 * state.elapsed), 30.0)
        return self._png


def draw(curves: Sequence[Curve], inches: tuple[float, float], smoothing: float = 0.0) -> bytes:
    """A PNG with a clear background. A band shows each stretch's extremes, and a red cross NaN or infinity."""
    with _drawing:
        plot = _Plot(curves, inches)
        plot.add_grid()
        for curve in curves:
            plot.add_curve(curve, smoothing)
        plot.add_legend({_drawable(curve.label): curve.colour for curve in curves if curve.label})
        file = io.BytesIO()
        FigureCanvasAgg(plot.figure).print_png(file, pil_kwargs={"compress_level": 1})  # type: ignore[no-untyped-call]
    return file.getvalue()


class _Plot:
    """Lines and text on a bare figure. An `Axes`, with its ticks and legend, would take twice as long."""

    def __init__(self, curves: Sequence[Curve], inches: tuple[float, float]) -> None:
        self.figure = Figure(inches, dpi=120, frameon=False)
        self.figure.set_layout_engine("none")
        buckets = [bucket for curve in curves for bucket in curve.buckets]
        values = [value for bucket in buckets if bucket.size for value in (bucket.low, bucket.high)] or [0.0]
        self._is_logarithmic = min(values) > 0 and max(values) > 100 * min(values)
        self._steps = _padded([float(bucket.step) for bucket in buckets] or [0.0], 0.02)
        self._heights = _padded(self._scaled([min(values), max(values)]), 0.05)
        limits = Bbox([(self._steps[0], self._heights[0]), (self._steps[1], self._heights[1])])
        frame = Bbox([(0.7, 0.26), (inches[0] - 0.2, inches[1] - 0.28)])
        self._data = BboxTransform(limits, frame) + self.figure.dpi_scale_trans

    def _scaled(self, values: Sequence[float]) -> list[float]:
        if self._is_logarithmic:
            return [math.log10(max(value, 5e-324)) for value in values]
        return [max(-_LARGEST, min(value, _LARGEST)) for value in values]

    def _line(self, steps: Sequence[float], heights: Sequence[float], **style: Any) -> None:
        self.figure.add_artist(Line2D(steps, heights, transform=self._data, **style))

    def add_grid(self) -> None:
        left, bottom = self._steps[0], self._heights[0]
        for step in _ticks(self._steps, whole=True):
            self.figure.text(step, bottom, fmt.number(step), transform=self._data, ha="center", va="top", **_TEXT)
        for height in _ticks(self._heights, whole=self._is_logarithmic):
            value = 10 ** min(height, 308) if self._is_logarithmic else height
            self.figure.text(left, height, f"{value:.4g} ", transform=self._data, ha="right", va="center", **_TEXT)
            self._line(self._steps, (height, height), color=_GREY, alpha=0.25, linewidth=0.6)

    def add_curve(self, curve: Curve, smoothing: float) -> None:
        if finite := [bucket for bucket in curve.buckets if bucket.size]:
            _, _, means, lows, highs, _ = zip(*finite, strict=True)
            steps = [float(bucket.step) for bucket in finite]
            band = list(zip([*steps, *steps[::-1]], self._scaled([*lows, *highs[::-1]]), strict=True))
            colours: dict[str, Any] = {"facecolor": curve.colour + "33", "edgecolor": curve.colour + "66"}
            self.figure.add_artist(Polygon(band, transform=self._data, linewidth=0.6, **colours))
            line = _smoothed(self._scaled(means), 0.0 if curve.is_evaluation else smoothing)
            marker = "o" if (curve.is_evaluation and len(finite) <= 40) or len(finite) == 1 else ""
            style = "--" if curve.is_evaluation else "-"
            self._line(steps, line, color=curve.colour, linewidth=1.2, linestyle=style, marker=marker, markersize=3.5)
        if broken := [float(bucket.step) for bucket in curve.buckets if bucket.nonfinite is not None]:
            self._line(broken, [self._heights[1]] * len(broken), color=_RED, linestyle="", marker="x", markersize=5)

    def add_legend(self, colours: dict[str, str]) -> None:
        width, height = self.figure.get_size_inches()
        room, left = max(8, int(width * 11) // max(1, len(colours)) - 4), 0.7
        for label, colour in colours.items():
            text = f"● {fmt.clip(label, room)}"
            self.figure.text(
                left, height - 0.17, text, transform=self.figure.dpi_scale_trans, **{**_TEXT, "color": colour}
            )
            left += 0.075 * len(text) + 0.15


def _padded(values: Sequence[float], share: float) -> tuple[float, float]:
    low, high = min(values), max(values)
    margin = max((high - low) * share, abs(high) * 1e-3) if high - low > 1e-100 else max(abs(high) / 10, 1.0)
    return low - margin, high + margin


def _smoothed(values: list[float], smoothing: float) -> list[float]:
    total = weight = 0.0
    smoothed = []
    for value in values:
        total, weight = total * smoothing + value, weight * smoothing + 1
        smoothed.append(total / weight)
    return smoothed


def _ticks(limits: tuple[float, float], *, whole: bool) -> list[float]:
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1).tick_values(*limits)
    return [float(tick) for tick in ticks if limits[0] <= tick <= limits[1]]


def _drawable(text: str) -> str:
    font = font_manager.get_font(font_manager.findfont(_FONT))
    return "".join(each if font.get_char_index(ord(each)) else "?" for each in fmt.one_line(text))
