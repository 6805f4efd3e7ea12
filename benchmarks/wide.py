"""The CPU cost of a step with 1,000 metrics, beside trackio and offline wandb. Each runs in a process of its own."""

import contextlib
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil
from measure import Cost, cost_of, side_by_side, verdict

STEPS = 1000
NAMES = [f"layer{number}/grad_norm" for number in range(1000)]
# Made beforehand, so that only the logging is measured.
ROWS = [{name: (step + 1) / (number + 3) for number, name in enumerate(NAMES)} for step in range(50)]


def with_eventbus(steps: int) -> None:
    import eventbus

    with eventbus.track("wide", id=steps, sinks=[], folder="runs") as run:
        for step in range(steps):
            run.step(ROWS[step % len(ROWS)])


def with_trackio(steps: int) -> None:
    import trackio

    trackio.init(project="wide", name=f"wide-{steps}")
    for step in range(steps):
        trackio.log(ROWS[step % len(ROWS)])
    trackio.finish()


def with_wandb(steps: int) -> None:
    import wandb

    with wandb.init(project="wide", mode="offline") as run:
        for step in range(steps):
            run.log(ROWS[step % len(ROWS)])


def childrens_cpu() -> float:
    """wandb does most of its work in a process of its own."""
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def measured(loop: Callable[[int], None]) -> Cost:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(None):
        os.chdir(folder)
        os.environ.update(TRACKIO_DIR=folder, WANDB_SILENT="true", WANDB_ERROR_REPORTING="false")
        os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
        from transformers import Trainer  # noqa: F401  # a heap of the usual size

        loop(3)
        before = childrens_cpu()
        cost = cost_of(partial(loop, STEPS))
        record = Path(f"runs/wide-{STEPS}/attempt-1.jsonl")
        if loop is with_eventbus and record.read_text().count('"kind":"step"') != STEPS:
            raise RuntimeError("steps were lost")
        return cost._replace(process=cost.process + childrens_cpu() - before)


def main() -> bool:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        loops = {"eventbus": with_eventbus, "trackio": with_trackio, "wandb": with_wandb}
        costs = side_by_side({name: partial(pool.apply, measured, [loop]) for name, loop in loops.items()}, rounds=3)
    for name, cost in costs.items():
        thread, process = (seconds / STEPS * 1e6 for seconds in cost[:2])
        print(f"{name}: {thread:,.0f} us a step on the training thread, {process:,.0f} us in the process")
    thread, process = (theirs / ours for theirs, ours in zip(costs["trackio"][:2], costs["eventbus"][:2], strict=True))
    met = verdict("training thread, against trackio", f"{thread:.0f}x less", thread >= 20, "20x")
    return met & verdict("whole process, against trackio", f"{process:.1f}x less", process >= 5, "5x")


if __name__ == "__main__":
    sys.exit(not main())
