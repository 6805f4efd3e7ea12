"""The CPU cost of a logged step, beside tqdm and TensorBoard wired by hand."""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from measure import Cost, cost_of, count_points, on_a_terminal, side_by_side, verdict
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm
from transformers import Trainer  # noqa: F401  # a heap of the usual size, for the garbage collector to go through

import eventbus

# Ours gets more steps, or it would be over so soon that a moment of noise could decide the ratio.
STEPS = {"by hand": 50_000, "eventbus": 300_000}
LOSS = torch.tensor(0.25)


def by_hand(folder: str, steps: int) -> None:
    with SummaryWriter(folder) as writer, tqdm(total=steps) as bar:
        for step in range(1, steps + 1):
            loss, accuracy, lr = LOSS.item(), step / steps, 1 / step
            bar.set_postfix(loss=loss, accuracy=accuracy, lr=lr, refresh=False)
            bar.update()
            writer.add_scalar("train/loss", loss, step)
            writer.add_scalar("train/accuracy", accuracy, step)
            writer.add_scalar("train/lr", lr, step)


def with_eventbus(folder: str, steps: int) -> None:
    with eventbus.track(sinks=["tqdm", f"tensorboard:{folder}"], total_steps=steps) as run:
        for step in range(1, steps + 1):
            run.step(loss=LOSS, accuracy=step / steps, lr=1 / step)


def cost_of_a_step(loop: Callable[[str, int], None], steps: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        with on_a_terminal():
            cost = cost_of(partial(loop, folder, steps))
        if (points := count_points(Path(folder))) != 3 * steps:
            sys.exit(f"{loop.__name__} wrote {points} of {3 * steps} points")
    return Cost(*(seconds / steps for seconds in cost))


def main() -> bool:
    loops = {"by hand": by_hand, "eventbus": with_eventbus}
    costs = side_by_side({name: partial(cost_of_a_step, loop, STEPS[name]) for name, loop in loops.items()}, rounds=3)
    for name, cost in costs.items():
        thread, process = (seconds * 1e6 for seconds in cost[:2])
        print(f"{name}: {thread:.1f} us a step on the training thread, {process:.1f} us in the process; no point lost")
    thread, process = (theirs / ours for theirs, ours in zip(costs["by hand"][:2], costs["eventbus"][:2], strict=True))
    return verdict("training thread", f"{thread:.0f}x less", thread >= 30, "30x") & verdict(
        "whole process", f"{process:.0f}x less", process >= 25, "25x"
    )


if __name__ == "__main__":
    sys.exit(not main())
