"""What logging flat out does to the process: full garbage collections, and memory under very wide steps."""

import gc
import sys
import tempfile
from pathlib import Path

from measure import peak_mib, verdict

import eventbus


def full_collections(folder: str) -> int:
    from transformers import Trainer  # noqa: F401  # a heap of the usual size

    with eventbus.track(sinks=["tqdm", f"tensorboard:{folder}"]) as run:
        gc.collect()
        before = gc.get_stats()[-1]["collections"]
        for step in range(300_000):
            run.step(loss=0.5, accuracy=step / 300_000, lr=1e-3)
        run.bus.flush()
        return gc.get_stats()[-1]["collections"] - before


def wide_steps(folder: str) -> tuple[float, int]:
    names, before = [f"grad_norm/layers.{number}.weight" for number in range(10_000)], peak_mib()
    with eventbus.track("wide", id=1, sinks=[], folder=folder) as run:
        for step in range(2000):
            run.step({name: step * 1e-3 + number for number, name in enumerate(names)})
    with Path(folder, "wide-1/attempt-1.jsonl").open("rb") as file:
        return peak_mib() - before, sum(line.startswith(b'{"kind":"step"') for line in file)


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        grown, written = wide_steps(folder)
        collections = full_collections(folder)
    figure = f"{grown:.0f} MiB more, {written:,} written"
    met = verdict("2,000 steps of 10,000 metrics", figure, grown < 200 and written == 2000, "200 MiB, all written")
    return met & verdict("full collections in 300,000 steps", str(collections), not collections, "none")


if __name__ == "__main__":
    sys.exit(not main())
