"""What a start reads, and how soon its first step is on disk: among 1,000 runs, and resuming a million steps."""

import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from measure import verdict
from sweeps import write_sweep

import eventbus
from eventbus.testing import Recorder

RUNS, STEPS, BEST_STEP = 1000, 1_000_000, 200_000
PROCESSES = multiprocessing.get_context("spawn")


def long_run_that_is_killed(folder: Path) -> None:
    run = eventbus.track("sweep", id="long", sinks=[], folder=folder, config={"length": "long"})
    for step in range(1, STEPS + 1):
        run.step(loss=1 / step, accuracy=step / STEPS, lr=1e-3)
        if step % 5000 == 0:
            run.evaluated("val", loss=0.25 if step == BEST_STEP else 0.5)
    run.bus.flush()
    os.kill(os.getpid(), signal.SIGKILL)


def bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split()[1])


def start(folder: Path, options: dict) -> tuple[int, float, object]:
    with eventbus.track(sinks=[], folder=folder.with_name("imports")) as run:  # so that no module counts as read
        run.step(loss=1)
    recorder, before, began = Recorder(), bytes_read(), time.perf_counter()
    with eventbus.track("sweep", sinks=[recorder], folder=folder, **options) as run:
        run.step(loss=1)
        run.bus.flush()
        return bytes_read() - before, time.perf_counter() - began, recorder.state.best and recorder.state.best.step


def main() -> bool:
    cases = {
        "a new id": {"id": "new"},
        "a resume at the last step": {"id": "long", "start_step": STEPS},
        "1,000 steps back": {"id": "long", "start_step": STEPS - 1000},
        "half the run back": {"id": "long", "start_step": STEPS // 2 + 123},
        "the same with no id": {"config": {"length": "long"}, "start_step": STEPS // 2 + 123},
    }
    met = True
    with tempfile.TemporaryDirectory() as scratch, PROCESSES.Pool(1, maxtasksperchild=1) as pool:
        folder = Path(scratch, "runs")
        write_sweep(folder, RUNS, 1000)
        job = PROCESSES.Process(target=long_run_that_is_killed, args=(Path(scratch),))
        job.start()
        job.join()
        for label, options in cases.items():
            shutil.rmtree(folder / "sweep-long", ignore_errors=True)
            shutil.copytree(Path(scratch, "sweep-long"), folder / "sweep-long")
            read, seconds, best_step = pool.apply(start, (folder, options))
            if best_step != (BEST_STEP if "start_step" in options else None):
                sys.exit(f"{label}: the best was at step {best_step}")
            figure = f"{read / 1e6:.2f} MB read, written after {seconds:.2f} s"
            met &= verdict(label, figure, read < 1e6 and seconds < 1, "1 MB, 1 s")
    return met


if __name__ == "__main__":
    sys.exit(not main())
