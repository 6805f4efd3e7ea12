"""The page with 100 runs of 100,000 steps, in Chromium: its size, how soon it is usable, and what `serve` costs."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from measure import verdict
from playwright.sync_api import sync_playwright
from sweeps import write_sweep

import eventbus

RUNS, STEPS = 100, 100_000
COMMAND = [sys.executable, "-m", "eventbus"]


def seconds_until_usable(page: Any, address: str) -> float:
    """Until the table is there, and the first two charts have painted all their 20 lines."""
    state = """[
        document.querySelectorAll('#run-table tbody tr').length,
        ...[...document.querySelectorAll('.plot[aria-busy=false]')].slice(0, 2)
            .map(plot => plot.chart.drawing.sources.lines.length)]"""
    began = time.perf_counter()
    page.goto(address)
    while page.evaluate(state) != [RUNS, 20, 20]:
        time.sleep(0.02)
    page.screenshot(clip={"x": 0, "y": 0, "width": 1, "height": 1})  # waits for the frame to reach the screen
    return time.perf_counter() - began


def longest_delay_of_a_point(page: Any, target: str) -> float:
    delays = []
    has_point = """value => [...document.querySelectorAll('.plot[aria-busy=false]')]
        .some(plot => plot.chart.shown.series.some(each => each.y.includes(value)))"""
    with eventbus.track("live", sinks=f"jsonl:{target}") as run:
        for value in range(1000, 1016):
            time.sleep(value % 7 / 7)
            began = time.perf_counter()
            run.step(loss=value / 1000)
            while not page.evaluate(has_point, value / 1000):
                time.sleep(0.05)
            delays.append(time.perf_counter() - began)
    return max(delays)


def idle_share(server: psutil.Process, page: Any) -> float:
    page.wait_for_timeout(3000)
    before = sum(server.cpu_times()[:2])
    page.wait_for_timeout(30_000)
    return (sum(server.cpu_times()[:2]) - before) / 30


def measure(*, is_one_file: bool) -> bool:
    print("All runs in one file:" if is_one_file else "A folder for each run:")
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        runs, report = Path(scratch, "runs"), Path(scratch, "report.html")
        target = f"{runs}/sweep.jsonl" if is_one_file else f"{runs}/"
        os.environ["XDG_CACHE_HOME"] = scratch
        write_sweep(runs, RUNS, STEPS, is_one_file=is_one_file)
        subprocess.run([*COMMAND, "runs", runs], stdout=subprocess.DEVNULL, check=True)
        began = time.perf_counter()
        subprocess.run([*COMMAND, "report", runs, "-o", report], check=True)
        print(f"writing the report takes {time.perf_counter() - began:.1f} s")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        # A browser's very first page also pays for starting the browser and finding its fonts.
        page.set_content('<p style="font-family:system-ui">Warm ★ <b>up</b> <input><select></select><pre>…</pre>')
        page.screenshot()
        size, saved = report.stat().st_size / 1e6, seconds_until_usable(page, report.as_uri())
        with subprocess.Popen([*COMMAND, "serve", runs, "--port=0"], stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout is not None
                live = seconds_until_usable(page, server.stdout.readline().strip())
                idle, delay = idle_share(psutil.Process(server.pid), page), longest_delay_of_a_point(page, target)
            finally:
                server.terminate()
    return all(
        [
            verdict("saved page", f"{size:.1f} MB", size < 20, "20 MB"),
            verdict("saved page usable after", f"{saved:.1f} s", saved < 3, "3 s"),
            verdict("live page usable after", f"{live:.1f} s", live < 3, "3 s"),
            verdict("a new point shows within", f"{delay:.1f} s", delay < 2, "2 s"),
            verdict("idle server with the page open", f"{idle:.2%} of a core", idle < 0.01, "1%"),
        ]
    )


if __name__ == "__main__":
    sys.exit(not all([measure(is_one_file=False), measure(is_one_file=True)]))
