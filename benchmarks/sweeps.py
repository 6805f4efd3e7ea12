"""Records a folder of many finished runs, as a sweep would."""

import multiprocessing
import random
from functools import partial
from pathlib import Path

import eventbus


def write_sweep(folder: Path, runs: int, steps: int, *, resumes: int = 0, is_one_file: bool = False) -> None:
    """Each resume goes back a little, to a step that had no checkpoint reported."""
    with multiprocessing.get_context("spawn").Pool() as pool:
        pool.map(partial(_write_run, folder, steps, resumes, is_one_file), range(runs))


def _write_run(folder: Path, steps: int, resumes: int, is_one_file: bool, number: int) -> None:
    config = {"lr": 10 ** -(number // 5 % 5), "width": 8 * (number // 25 + 1), "seed": number % 5}
    config |= {f"setting_{n}": n for n in range(20)}
    place = (
        {"sinks": f"jsonl:{folder}/sweep.jsonl", "folder": False} if is_one_file else {"sinks": [], "folder": folder}
    )
    noise, share = random.Random(number), steps // (resumes + 1)
    for attempt in range(resumes + 1):
        first, last = max(0, attempt * share - share // 15), steps if attempt == resumes else (attempt + 1) * share
        run = eventbus.track("sweep", id=f"job-{number}", config=config, start_step=first, total_steps=steps, **place)
        for step in range(first + 1, last + 1):
            run.step(loss=step**-0.3 + noise.random() / 20, accuracy=noise.random(), lr=1e-3 * (1 - step / steps))
            if step % (steps // 20) == 0:
                run.evaluated("val", loss=noise.random())
                run.checkpoint_saved(f"checkpoint-{step}")
        run.finish("finished" if last == steps else "interrupted")
