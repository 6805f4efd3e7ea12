"""Replay into a sink that does nothing, beside a bare `json.loads` of the same lines, and its peak memory."""

import json
import multiprocessing
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import cost_of, peak_mib, side_by_side, verdict

import eventbus
from eventbus._cli.play import replay


class Nothing(eventbus.Sink):
    def write(self, events: object, state: object) -> None:
        pass


def record(path: Path, steps: int) -> None:
    with eventbus.track(sinks=f"jsonl:{path}", total_steps=steps) as run:
        for step in range(1, steps + 1):
            run.step(loss=1 / step, accuracy=step / steps, lr=1e-3)
            if step % 5000 == 0:
                run.evaluated("val", loss=2 / step)


def parse(path: Path) -> None:
    with path.open(encoding="utf-8") as file:
        for line in file:
            json.loads(line)


def peak_of_replay(path: Path) -> float:
    replay([path], [Nothing()])
    return peak_mib()


def main() -> bool:
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        short, long = Path(folder, "short.jsonl"), Path(folder, "long.jsonl")
        pool.starmap(record, [(short, 1_000_000), (long, 10_000_000)], chunksize=1)
        peaks = pool.map(peak_of_replay, [short, long], chunksize=1)
        variants = {"json": partial(parse, short), "replay": partial(replay, [short], [Nothing()])}
        bare, ours = side_by_side({name: partial(cost_of, work) for name, work in variants.items()}, 3).values()
    ratio, growth = ours.wall / bare.wall, peaks[1] / peaks[0]
    fast = verdict("a million events", f"{ours.wall:.1f} s against {bare.wall:.1f} s: {ratio:.1f}x", ratio <= 4, "4x")
    return fast & verdict(
        "peak memory", f"{peaks[0]:.0f} MiB, then {peaks[1]:.0f} MiB: {growth:.2f}x", growth < 1.1, "1.1x"
    )


if __name__ == "__main__":
    sys.exit(not main())
