"""Makes a folder of many finished runs quickly: one real run, and copies of it under other ids and settings."""

import json
import random
import uuid
from pathlib import Path

import eventbus


def write_sweep(folder: Path, runs: int, steps: int, *, is_one_file: bool = False) -> None:
    original, noise = folder / "original.jsonl", random.Random(0)
    with eventbus.track("sweep", sinks=f"jsonl:{original}", total_steps=steps, alerts=False) as run:
        for step in range(1, steps + 1):
            run.step(loss=step**-0.3 + noise.random() / 20, accuracy=noise.random(), lr=1e-3 * (1 - step / steps))
            if step % (steps // 20) == 0:
                run.evaluated("val", loss=0.123456)
                run.checkpoint_saved(f"checkpoint-{step}")
    first, _, rest = original.read_bytes().partition(b"\n")
    original.unlink()
    for number in range(runs):
        attempt, start = uuid.uuid4().hex[:12], json.loads(first)
        config = {"lr": 10 ** -(number // 5 % 5), "width": 8 * (number // 25 + 1), "seed": number % 5}
        config |= {f"setting_{n}": n for n in range(20)}
        start |= {"run": attempt, "id": f"job-{number}", "config": config}
        lines = rest.replace(run.id.encode(), attempt.encode()).replace(b":0.123456}", b":%f}" % noise.random())
        with (folder / f"{'sweep' if is_one_file else attempt}.jsonl").open("ab") as file:
            file.write(json.dumps(start).encode() + b"\n" + lines)
