"""Draws curves from a run's bounded history, for light and dark backgrounds alike.

Pillow does the drawing, because it holds the GIL for a few milliseconds, where matplotlib would hold up a step for a
tenth of a second.
"""

import io
import math
import threading
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import cast

from PIL import Image, ImageDraw, ImageFont

from eventbus._state.names import is_learning_rate
from eventbus._state.snapshot import RunState
from eventbus._view import format as fmt
from eventbus._view.axes import step_axis, value_axis
from eventbus._view.curves import Line, leading_charts

COLOURS = ("#3b82f6", "#f59e0b", "#10b981", "#a855f7", "#ec4899", "#06b6d4", "#84cc16", "#a16207")
MESSAGE_INCHES = (4.4, 2.3)
"""The size for a chat or an email: small, so that its text is legible on a phone."""
_GREY, _RED = "#858b95", "#ef4444"
_DPI = 120
_ZOOM = 2  # Pillow's lines have hard edges, so they are drawn larger and scaled down
_FONT_PIXELS = 15
_drawing = threading.Lock()

_Point = tuple[float, float]


class LiveChart:
    """Redraws often at first, and ever more rarely as a run goes on."""

    def __init__(self, inches: tuple[float, float]) -> None:
        self.drawn_from: RunState | None = None
        """The newest state whose curves it shows."""
        self._inches = inches
        self._png: bytes | None = None
        self._due = 0.0
        self._drawn: list[list[Line]] = []
        _font()  # now, and not in the middle of training

    def png(self, state: RunState) -> bytes | None:
        if state.end is not None or state.elapsed >= self._due:
            charts, self.drawn_from = leading_charts(state), state
            if charts != self._drawn:
                self._png, self._drawn = draw(charts, self._inches) if charts else None, charts
                self._due = state.elapsed + min(max(1.5, 2 * state.elapsed), 30.0)
        return self._png


def draw(charts: Sequence[Sequence[Line]], inches: tuple[float, float], smoothing: float = 0.0) -> bytes:
    """A PNG with a clear background, and each chart under the last.

    A band shows each stretch's extremes, and a red cross NaN or infinity.
    """
    with _drawing:
        panels = [_panel(lines[: len(COLOURS)], inches, smoothing) for lines in charts]
    if len(panels) == 1:
        image = panels[0]
    else:
        image = Image.new("RGBA", (panels[0].width, panels[0].height * len(panels)))
        for number, panel in enumerate(panels):
            image.paste(panel, (0, number * panel.height))
    # A chart has few colours, and with a palette it is encoded several times faster.
    image.quantize(method=Image.Quantize.FASTOCTREE).save(file := io.BytesIO(), "png", compress_level=1)
    return file.getvalue()


def _panel(lines: Sequence[Line], inches: tuple[float, float], smoothing: float) -> Image.Image:
    plot, coloured = _Plot(lines, inches), list(zip(lines, COLOURS, strict=False))
    plot.add_grid()
    for line, colour in coloured:
        plot.add_band(line, colour)
    for line, colour in coloured:
        plot.add_curve(line, colour, smoothing)
    return plot.with_labels({_label(line): colour for line, colour in coloured})


def _label(line: Line) -> str:
    size = max(bucket.size for bucket in line.buckets) if line.buckets else 0
    return f"{line.name} (means of {size})" if size > 1 else line.name


class _Plot:
    def __init__(self, curves: Sequence[Line], inches: tuple[float, float]) -> None:
        buckets = [bucket for curve in curves for bucket in curve.buckets]
        self._steps = step_axis([float(bucket.step) for bucket in buckets])
        values = [value for each in buckets if each.size for value in (each.low, each.high)]
        # A schedule is known by its shape, which a logarithmic axis would hide.
        self._values = value_axis(values, is_linear=any(is_learning_rate(curve.name) for curve in curves))
        self._ticks = self._values.ticks()
        width, height = (round(each * _DPI) for each in inches)
        self._left = min(width // 3, 14 + math.ceil(max(map(_font().getlength, self._ticks), default=0)))
        self._right, self._top, self._bottom = width - 30, 34, height - 30
        self._image = Image.new("RGBa", (width * _ZOOM, height * _ZOOM))
        self._pen = ImageDraw.Draw(self._image)

    def _x(self, step: float) -> float:
        return self._steps.placed([step], self._left, self._right)[0]

    def _y(self, value: float) -> float:
        return self._values.placed([value], self._bottom, self._top)[0]

    def _points(self, steps: Sequence[float], values: Sequence[float]) -> list[_Point]:
        xs = self._steps.placed(steps, self._left * _ZOOM, self._right * _ZOOM)
        return list(zip(xs, self._values.placed(values, self._bottom * _ZOOM, self._top * _ZOOM), strict=True))

    def add_grid(self) -> None:
        for value in self._ticks.values():
            self._pen.line(self._points([self._steps.low, self._steps.high], [value] * 2), _ink(_GREY, 0.25), _ZOOM)

    def add_band(self, curve: Line, colour: str) -> None:
        finite = [bucket for bucket in curve.buckets if bucket.size]
        if len(finite) > 1 and any(bucket.size > 1 for bucket in finite):
            steps, _, _, lows, highs, _ = zip(*finite, strict=True)
            outline = self._points([*steps, *steps[::-1]], [*lows, *highs[::-1]])
            self._pen.polygon(outline, _ink(colour, 0.2), _ink(colour, 0.5))

    def add_curve(self, curve: Line, colour: str, smoothing: float) -> None:
        finite, ink = [bucket for bucket in curve.buckets if bucket.size], _ink(colour)
        points = self._points([bucket.step for bucket in finite], [bucket.mean for bucket in finite])
        if smoothing and not curve.is_evaluation:
            points = _smoothed(points, smoothing)
        is_dashed = curve.is_evaluation and len(points) <= 40
        if is_dashed:
            for dash in _dashes(points):
                self._pen.line(dash, ink, 2 * _ZOOM)
        else:
            self._pen.line(points, ink, 2 * _ZOOM)
        if is_dashed or len(points) == 1:
            for x, y in points:
                self._pen.ellipse((x - 3.5 * _ZOOM, y - 3.5 * _ZOOM, x + 3.5 * _ZOOM, y + 3.5 * _ZOOM), ink)
        y, arm = self._top * _ZOOM, 4 * _ZOOM
        for x in (self._x(bucket.step) * _ZOOM for bucket in curve.buckets if bucket.nonfinite is not None):
            for slope in (1, -1):
                self._pen.line([(x - arm, y - slope * arm), (x + arm, y + slope * arm)], _ink(_RED), 2 * _ZOOM)

    def with_labels(self, legend: dict[str, str]) -> Image.Image:
        image = self._image.reduce(_ZOOM).convert("RGBA")
        pen = ImageDraw.Draw(image)
        for label, step in self._steps.ticks().items():
            pen.text((self._x(step), self._bottom + 6), label, _GREY, _font(), "mt")
        for label, value in self._ticks.items():
            pen.text((self._left - 6, self._y(value)), label, _GREY, _font(), "rm")
        left, room = float(self._left), (self._right - self._left) // 8
        is_crowded = sum(len(label) + 4 for label in legend) > room
        for label, colour in legend.items():
            text = fmt.clip(_drawable(label), max(8, room // len(legend) - 4) if is_crowded else room)
            pen.ellipse((left, 10, left + 9, 19), colour)
            pen.text((left + 14, 15), text, colour, _font(), "lm")
            left += _font().getlength(text) + 34
        return image


@cache
def _font() -> ImageFont.FreeTypeFont:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", _FONT_PIXELS, layout_engine=ImageFont.Layout.BASIC)
    except OSError:  # Pillow's own font has little but ASCII
        return cast(ImageFont.FreeTypeFont, ImageFont.load_default(_FONT_PIXELS))


def _drawable(text: str) -> str:
    return "".join(each if each.isascii() or _has_glyph(each) else "?" for each in fmt.one_line(text[:200]))


@lru_cache(maxsize=1024)
def _has_glyph(character: str) -> bool:
    return bytes(_font().getmask(character)) != bytes(_font().getmask("\uffff"))


def _ink(colour: str, opacity: float = 1.0) -> tuple[int, ...]:
    """Premultiplied, so that scaling down leaves no dark fringe."""
    return tuple(round(channel * opacity) for channel in (*bytes.fromhex(colour[1:]), 255))


def _smoothed(points: list[_Point], smoothing: float) -> list[_Point]:
    total = weight = 0.0
    smoothed = []
    for x, y in points:
        total, weight = total * smoothing + y, weight * smoothing + 1
        smoothed.append((x, total / weight))
    return smoothed


def _dashes(points: list[_Point]) -> Iterator[list[_Point]]:
    for (x, y), (to_x, to_y) in pairwise(points):
        count = max(1, round(math.hypot(to_x - x, to_y - y) / (12 * _ZOOM)))
        for shares in ((number / count, (number + 0.65) / count) for number in range(count)):
            yield [(x + (to_x - x) * share, y + (to_y - y) * share) for share in shares]
