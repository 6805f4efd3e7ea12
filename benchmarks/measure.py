"""What the benchmarks share."""

import contextlib
import fcntl
import gc
import os
import pty
import resource
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

# The record stays on, as it is for users, and goes to a scratch folder that child processes share.
if "EVENTBUS_DIR" not in os.environ:
    _scratch = tempfile.TemporaryDirectory()
    os.environ["EVENTBUS_DIR"] = _scratch.name


class Cost(NamedTuple):
    """Seconds."""

    thread: float
    process: float
    wall: float


def cost_of(work: Callable[[], object]) -> Cost:
    gc.collect()
    before = time.thread_time(), time.process_time(), time.perf_counter()
    work()
    after = time.thread_time(), time.process_time(), time.perf_counter()
    return Cost(*(end - start for start, end in zip(before, after, strict=True)))


def side_by_side(variants: dict[str, Callable[[], Cost]], rounds: int) -> dict[str, Cost]:
    """Median costs. The variants take turns, so that a change in the machine's speed hits all alike."""
    costs: dict[str, list[Cost]] = {name: [] for name in variants}
    for _ in range(rounds + 1):
        for name, variant in variants.items():
            costs[name].append(variant())
    return {name: Cost(*map(median, zip(*each[1:], strict=True))) for name, each in costs.items()}  # [0] warms up


def thread_ratio(variant: Callable[[], Cost], baseline: Callable[[], Cost], rounds: int) -> float:
    """The median of neighbouring pairs' ratios. For costs that differ by less than the machine's speed does."""
    return median(variant().thread / baseline().thread for _ in range(rounds))


@contextlib.contextmanager
def on_a_terminal() -> Iterator[None]:
    """Point stdout and stderr at a pseudo-terminal that another process empties."""
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 120, 0, 0))
    os.environ["TERM"] = "xterm"
    reader = subprocess.Popen(["cat"], stdin=master, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        with open(slave, "w") as terminal, contextlib.redirect_stdout(terminal), contextlib.redirect_stderr(terminal):
            yield
    finally:
        reader.kill()
        reader.wait()
        os.close(master)


def count_points(folder: Path) -> int:
    """The scalars under `train/`, as TensorBoard's own loader reads them."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    events = (event for file in folder.rglob("*tfevents*") for event in LegacyEventFileLoader(str(file)).Load())
    return sum(value.tag.startswith("train/") for event in events for value in event.summary.value)


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def verdict(label: str, figure: str, met: bool, target: str) -> bool:
    print(f"{label}: {figure} (target {target}: {'met' if met else 'MISSED'})")
    return met
