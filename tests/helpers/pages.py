"""Reads and drives the page in a browser."""

import contextlib
import io
import subprocess
import sys
import time

import numpy as np
from PIL import Image


def plot(page, title):
    return page.get_by_role("img", name=f"Chart of {title}", exact=True)


def drawn(page, title, until=lambda chart: True):
    """What a chart has painted. The page's policy forbids the script that `wait_for_function` would run."""
    chart, deadline = plot(page, title), time.monotonic() + 60
    chart.scroll_into_view_if_needed()
    while True:
        shown = chart.evaluate("plot => plot.ariaBusy === 'false' ? plot.chart.shown : null")
        if shown and until(shown):
            return shown
        assert time.monotonic() < deadline, shown
        page.wait_for_timeout(20)


def series(page, title, kind="line", until=lambda found: found):
    def by_name(chart):
        return {each.get("name"): each for each in chart["series"] if each["kind"] == kind}

    return by_name(drawn(page, title, lambda chart: until(by_name(chart))))


def point_at(page, title, x, y):
    """Moves the mouse to a place on a chart's axes, and gives the colour on the screen there and the tip's lines."""
    chart = plot(page, title)
    box = chart.bounding_box()
    pixel = "({ chart: { drawing: { frame } } }, [x, y]) => [frame.x.compute(x), frame.y.compute(y)]"
    left, top = np.add(chart.evaluate(pixel, [x, y]), [box["x"], box["y"]]).tolist()
    page.mouse.move(0, 0)
    picture = Image.open(io.BytesIO(page.screenshot(clip={"x": int(left), "y": int(top), "width": 1, "height": 1})))
    page.mouse.move(left, top)
    return "#" + bytes(picture.convert("RGB").getpixel((0, 0))).hex(), chart.locator(".tip").inner_text().splitlines()


def table(page):
    return [row.split("\t")[1:] for row in page.locator("#run-table tr").all_inner_texts()]


def drag(page, title, start, end, halfway=lambda: None):
    """Sideways, between two shares of the chart's width."""
    box = plot(page, title).bounding_box()
    page.mouse.move(box["x"] + box["width"] * start, box["y"] + 120)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * (start + end) / 2, box["y"] + 120, steps=3)
    halfway()
    page.mouse.move(box["x"] + box["width"] * end, box["y"] + 120, steps=3)
    page.mouse.up()


@contextlib.contextmanager
def served():
    command = [sys.executable, "-m", "eventbus", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip(), server
        finally:
            server.kill()
