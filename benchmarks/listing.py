"""The first `eventbus runs` on 1,000 runs of 10,000 steps, with no cache, beside the command's start-up."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import cost_of, side_by_side, verdict
from sweeps import write_sweep

RUNS, STEPS = 1000, 10_000


def list_runs(folder: Path, expected: int) -> None:
    shutil.rmtree(os.environ["XDG_CACHE_HOME"], ignore_errors=True)
    output = subprocess.run([sys.executable, "-m", "eventbus", "runs", folder], capture_output=True, check=True).stdout
    if output.count(b"finished") != expected:
        sys.exit(f"{output.count(b'finished')} of {expected} runs were listed")


def main() -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        plain, resumed, empty = (Path(scratch, name) for name in ("plain", "resumed", "empty"))
        os.environ["XDG_CACHE_HOME"] = str(Path(scratch, "cache"))
        empty.mkdir()
        write_sweep(plain, RUNS, STEPS)
        write_sweep(resumed, RUNS, STEPS, resumes=1)
        variants = {
            "start-up": partial(list_runs, empty, 0),
            "first listing": partial(list_runs, plain, RUNS),
            "if all were resumed": partial(list_runs, resumed, RUNS),
        }
        costs = side_by_side({name: partial(cost_of, work) for name, work in variants.items()}, rounds=7)
    start, met = costs.pop("start-up").wall, True
    for label, cost in costs.items():
        met &= verdict(
            label, f"{cost.wall:.2f} s against {start:.2f} s: {cost.wall / start:.1f}x", cost.wall <= 5 * start, "5x"
        )
    return met


if __name__ == "__main__":
    sys.exit(not main())
