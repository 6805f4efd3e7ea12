"""Reading a run of a million steps of 20 metrics: opening it, zooming into it, exporting it and getting one metric."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

import psutil
from measure import cost_of, verdict
from sweeps import write_sweep

import eventbus

STEPS = 1_000_000
NAMES = ["loss", *(f"metric_{letter}" for letter in "abcdefghijklmnopqrs")]
COMMAND = [sys.executable, "-m", "eventbus"]


def record(folder: Path, steps: int) -> Path:
    noise = random.Random(0)
    with eventbus.track("long", folder=folder, sinks=[], alerts=False) as run:
        for _ in range(steps):
            run.step({name: noise.random() for name in NAMES})
    return next(folder.glob("*/*.jsonl"))


def parse_each_line(file: Path) -> None:
    with file.open("rb") as lines:
        for line in lines:
            json.loads(line)


def export(folder: Path) -> tuple[float, float]:
    """CPU seconds and peak MiB, with no cache."""
    shutil.rmtree(os.environ["XDG_CACHE_HOME"], ignore_errors=True)
    program = (
        "import sys, time; from eventbus._cli.main import main; main(sys.argv[1:]); "
        "print(time.process_time(), open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    command = [sys.executable, "-c", program, "export", str(folder), "-o", str(folder / "all.csv")]
    seconds, kib = map(float, subprocess.run(command, capture_output=True, check=True).stdout.split())
    (folder / "all.csv").unlink()
    return seconds, kib / 1024


def open_and_zoom(folder: Path) -> tuple[float, float]:
    """The server's CPU seconds until it has given a first curve, and the longest time for a zoom of six charts."""
    shutil.rmtree(os.environ["XDG_CACHE_HOME"], ignore_errors=True)
    with subprocess.Popen([*COMMAND, "serve", folder, "--port=0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            base, _, token = server.stdout.readline().strip().partition("?")

            def ask(path: str, query: str = "") -> dict:
                with urllib.request.urlopen(f"{base}{path}?{token}&{query}") as answer:
                    return json.load(answer)

            (key,) = ask("overview")["keys"]
            before = sum(psutil.Process(server.pid).cpu_times()[:2])
            ask(f"curve/{key}", "name=loss")
            opening, zooms = sum(psutil.Process(server.pid).cpu_times()[:2]) - before, []
            for span in (500_000, 50_000, 5000, 300):
                began = time.perf_counter()
                for name in NAMES[:6]:
                    ask(f"curve/{key}", f"name={name}&first=400000&last={400_000 + span}")
                zooms.append(time.perf_counter() - began)
        finally:
            server.terminate()
    return opening, max(zooms)


def trackios_query() -> Callable[[], list]:
    from trackio.sqlite_storage import SQLiteStorage

    noise = random.Random(0)
    for first in range(0, STEPS, 10_000):
        rows = [{name: noise.random() for name in NAMES} for _ in range(10_000)]
        SQLiteStorage.bulk_log("reading", "long", rows, steps=range(first, first + len(rows)))
    return lambda: SQLiteStorage.get_metric_values("reading", "long", "loss")


def main(scratch: Path) -> bool:
    os.environ.update(XDG_CACHE_HOME=str(scratch / "cache"), TRACKIO_DIR=str(scratch / "trackio"))
    record(scratch / "short", STEPS // 10)
    file = record(scratch / "long", STEPS)
    bare = cost_of(lambda: parse_each_line(file)).process
    print(f"a bare json.loads of {file.stat().st_size / 1e6:.0f} MB: {bare:.1f} s")
    (_, short_mib), (exporting, long_mib) = export(scratch / "short"), export(scratch / "long")
    opening, zoom = open_and_zoom(scratch / "long")
    ours, theirs = lambda: eventbus.read_metrics(scratch / "long", metrics="loss"), trackios_query()
    assert len(ours()) == len(theirs()) == STEPS
    reading, query = cost_of(ours).process, cost_of(theirs).process
    resumed = []
    for resumes in (30, 300):
        write_sweep(scratch / f"resumed{resumes}", 1, 500 * resumes, resumes=resumes)
        resumed.append(export(scratch / f"resumed{resumes}")[0])
    growth = resumed[1] / resumed[0]
    return all(
        [
            verdict("first opening", f"{opening:.1f} s, {opening / bare:.2f}x", opening / bare <= 0.5, "0.5x"),
            verdict("a zoom of six charts", f"{zoom:.2f} s", zoom <= 0.2, "0.2 s"),
            verdict(
                "CSV with no cache", f"{exporting:.1f} s, {exporting / bare:.2f}x", exporting <= 1.5 * bare, "1.5x"
            ),
            verdict(
                "its memory at ten times", f"{short_mib:.0f} and {long_mib:.0f} MiB", long_mib < 1.2 * short_mib, "1.2x"
            ),
            verdict("ten times the resumes and steps", f"{growth:.1f}x", growth <= 11, "11x"),
            verdict(
                "one metric",
                f"{reading:.1f} s against {query:.1f} s, {query / reading:.1f}x",
                query >= 5 * reading,
                "5x",
            ),
        ]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(folder)))
