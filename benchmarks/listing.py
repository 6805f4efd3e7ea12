"""`eventbus runs` on 1,000 runs of 10,000 steps, beside a bare `json.loads` of the lines and its own start-up."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from measure import cost_of, side_by_side, verdict
from sweeps import write_sweep

RUNS, STEPS = 1000, 10_000


def parse(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open(encoding="utf-8") as file:
            for line in file:
                json.loads(line)


def list_runs(folder: Path, expected: int) -> None:
    output = subprocess.run([sys.executable, "-m", "eventbus", "runs", folder], capture_output=True, check=True).stdout
    if output.count(b"finished") != expected:
        sys.exit(f"{output.count(b'finished')} of {expected} runs were listed")


def main() -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        runs, empty, cache = (Path(scratch, name) for name in ("runs", "empty", "cache"))
        os.environ["XDG_CACHE_HOME"] = str(cache)
        empty.mkdir()
        write_sweep(runs, RUNS, STEPS)

        def first_listing() -> None:
            shutil.rmtree(cache, ignore_errors=True)
            list_runs(runs, RUNS)

        def after_growth() -> None:
            for path in sorted(runs.iterdir())[:8]:
                with path.open("a") as file:
                    file.write(json.dumps({"kind": "heartbeat", "run": path.stem, "time": time.time()}) + "\n")
            list_runs(runs, RUNS)

        bare, first = (cost_of(work).wall for work in (partial(parse, runs), first_listing))
        variants = {
            "start": partial(list_runs, empty, 0),
            "same": partial(list_runs, runs, RUNS),
            "grown": after_growth,
        }
        costs = side_by_side({name: partial(cost_of, work) for name, work in variants.items()}, rounds=7)
        print(f"the cache takes {sum(path.stat().st_size for path in cache.glob('*/*')) / 2**20:.0f} MiB")
    met = verdict("first listing", f"{first:.1f} s against {bare:.1f} s: {first / bare:.2f}x", first <= 2 * bare, "2x")
    for label, name in (("later listing", "same"), ("with 8 files grown", "grown")):
        later, start = costs[name].wall, costs["start"].wall
        met &= verdict(label, f"{later:.2f} s against {start:.2f} s: {later / start:.1f}x", later < 3 * start, "3x")
    return met


if __name__ == "__main__":
    sys.exit(not main())
