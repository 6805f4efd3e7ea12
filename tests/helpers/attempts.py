"""Makes attempts, and reads which runs they became."""

from pathlib import Path

from support import board_scalars

import eventbus
from eventbus import events as ev

SINKS = ["jsonl:run.jsonl", "tensorboard:board"]


def train(loss, start, end, name="job", status=None, sinks=SINKS, **options):
    run = eventbus.track(name, sinks=sinks, start_step=start, **options)
    for _ in range(start, end):
        run.step(loss=loss)
    run.finish(status)
    return run


def in_file(path="run.jsonl", *more):
    found = {}
    for row in eventbus.read_metrics(path, *more):
        found.setdefault(row["run"], []).extend([row["loss"]] if "loss" in row else [])
    return found


def in_board(root="board"):
    folders = [Path(root), *sorted(Path(root).glob("run-*"))]
    return [[value for _, value in board_scalars(folder)["train/loss"]] for folder in folders]


def released(run, start, steps, time, status="finished", **fields):
    """An attempt as the first release wrote it, on a host that we cannot see."""
    begin = ev.RunStart(run=run, name="job", step=start, time=time, host="far", pid=ord(run), **fields)
    middle = [
        ev.Step(run=run, step=start + n, time=time + n, metrics={"loss": ord(run) - 96}) for n in range(1, steps + 1)
    ]
    return [
        begin,
        *middle,
        *([ev.RunEnd(run=run, step=start + steps, time=time + steps, status=status)] if status else []),
    ]
