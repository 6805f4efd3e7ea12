"""Starts a script under `eventbus run`, and reads what it has recorded."""

import subprocess
import sys
import textwrap
from pathlib import Path

from support import of_kind

import eventbus

RUNS = Path("runs")
RUN = [sys.executable, "-m", "eventbus", "run"]


def launch(source, *options, command=("train.py",), **popen):
    Path("train.py").write_text(textwrap.dedent(source))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*RUN, *options, "--", *command], **{**pipes, **popen})


def run(source, *options, given="", **more):
    with launch(source, *options, **more) as process:
        output, errors = process.communicate(given, timeout=200)
    return process.returncode, output, errors


def events(kind=None):
    files = [list(eventbus.read_events(file)) for file in RUNS.glob("*/*.jsonl")]
    found = [event for file in sorted(filter(None, files), key=lambda file: file[0].time) for event in file]
    return of_kind(found, kind) if kind else found


def column(name):
    return {row["step"]: row[name] for row in eventbus.read_metrics(RUNS) if name in row}


def table(*columns):
    """The runs in the order of their starts."""
    rows = sorted(eventbus.read_runs(), key=lambda row: row["started"])
    return [tuple(map(row.get, columns)) for row in rows]
