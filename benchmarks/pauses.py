"""The longest that a 1 ms step takes with each sink on, in a real kernel, from the first step to the last."""

import json
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import median

import nbformat
from measure import on_a_terminal, verdict
from nbclient import NotebookClient

HERE = Path(__file__).parent.absolute()
STEPS = 12_000
SINKS = ["none", "tqdm", "terminal", "jsonl", "tensorboard", "notebook", "discord"]


def longest_pause(log: Callable[[int], object]) -> float:
    """The step is many small operations. Each lets go of the GIL, and has to get it back from any busy thread."""
    import torch

    values, durations = torch.ones(8), []

    def work(count: int) -> None:
        for _ in range(count):
            values.mul_(1)

    count = max(1, round(0.001 / (min(timeit.repeat(lambda: work(100), number=1, repeat=50)) / 100)))
    for step in range(1, STEPS + 1):
        start = time.perf_counter()
        work(count)
        log(step)
        durations.append(time.perf_counter() - start)
    return max(durations) - median(durations)


def in_kernel(sink: str, api: str, webhook: str) -> None:
    import discord
    from transformers import Trainer  # noqa: F401  # a heap of the usual size

    import eventbus

    def log(step: int) -> None:
        run.step(loss=1 / step + step % 7 / 100, accuracy=step / STEPS, lr=1e-3)
        if step % 2000 == 0:
            run.evaluated("val", loss=2 / step)

    discord.http.Route.BASE = api
    if sink == "none":
        pause = longest_pause(lambda step: None)
    else:
        sinks = f"discord:{webhook}" if sink == "discord" else sink
        with on_a_terminal(), eventbus.track(sinks=sinks, total_steps=STEPS) as run:
            pause = longest_pause(log)
    Path("pause").write_text(json.dumps(pause))


def measured(sink: str, api: str, webhook: str) -> float:
    """In a new kernel, so that whatever a sink does for the first time is counted."""
    with tempfile.TemporaryDirectory() as folder:
        imports = f"import sys; sys.path.append({str(HERE)!r}); import pauses"
        cell = nbformat.v4.new_code_cell(f"{imports}; pauses.in_kernel({sink!r}, {api!r}, {webhook!r})")
        NotebookClient(nbformat.v4.new_notebook(cells=[cell]), resources={"metadata": {"path": folder}}).execute()
        return json.loads(Path(folder, "pause").read_text()) * 1000


def main() -> bool:
    sys.path.append(str(HERE.parent / "tests/helpers"))
    from fake_discord import WEBHOOK_URL, FakeDiscord

    met = True
    with FakeDiscord() as server:
        for sink in sys.argv[1:] or SINKS:
            pause = measured(sink, server.base, WEBHOOK_URL)
            met &= verdict(sink, f"{pause:.1f} ms", pause < 20, "20 ms")
    return met


if __name__ == "__main__":
    sys.exit(not main())
