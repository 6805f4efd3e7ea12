"""The CPU that all six sinks add to 1 and 5 minutes of 20 ms steps, in a real kernel, with Discord 200 ms away."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import nbformat
from measure import cost_of, on_a_terminal, verdict
from nbclient import NotebookClient

HERE = Path(__file__).parent.absolute()
STEPS_A_MINUTE, MINUTES = 3000, (1, 5)


def train(step: int) -> dict[str, float]:
    time.sleep(0.02)  # as when waiting for a GPU
    return {"loss": 1 / step + step % 7 / 100, "accuracy": step / STEPS_A_MINUTE, "lr": 1e-3}


def bare() -> None:
    for step in range(1, STEPS_A_MINUTE + 1):
        train(step)


def watched(sinks: list[str], steps: int) -> None:
    import eventbus

    with on_a_terminal(), eventbus.track(sinks=sinks, total_steps=steps) as run:
        for step in range(1, steps + 1):
            run.step(train(step))
            if step % 500 == 0:
                run.evaluated("val", loss=2 / step, accuracy=step / steps)


def in_kernel(api: str, webhook: str) -> None:
    import discord

    discord.http.Route.BASE = api
    sinks = ["tqdm", "terminal", "jsonl", "tensorboard", "notebook", f"discord:{webhook}"]
    first, without = cost_of(partial(watched, sinks, 3)), cost_of(bare)
    costs = [cost_of(partial(watched, sinks, minutes * STEPS_A_MINUTE)) for minutes in MINUTES]
    added = [cost.process / minutes - without.process for cost, minutes in zip(costs, MINUTES, strict=True)]
    Path("costs").write_text(" ".join(map(str, [first.process, without.wall, *added])))


def main() -> bool:
    sys.path.append(str(HERE.parent / "tests/helpers"))
    from fake_discord import WEBHOOK_URL, FakeDiscord

    with FakeDiscord() as server, tempfile.TemporaryDirectory() as folder:
        server.latency = 0.2
        imports = f"import sys; sys.path.append({str(HERE)!r}); import all_sinks"
        cell = nbformat.v4.new_code_cell(f"{imports}; all_sinks.in_kernel({server.base!r}, {WEBHOOK_URL!r})")
        NotebookClient(nbformat.v4.new_notebook(cells=[cell]), resources={"metadata": {"path": folder}}).execute()
        imports_seconds, minute, *added = map(float, Path(folder, "costs").read_text().split())
    charts = len(set(server.files.values()))
    print(f"imports, once: {imports_seconds:.1f} s; Discord got {len(server.requests)} requests and {charts} charts")
    met = True
    for minutes, seconds in zip(MINUTES, added, strict=True):
        figure = f"{seconds:.2f} s in each {minute:.0f} s: {seconds / minute:.2%}"
        met &= verdict(f"CPU added to a job of {minutes} min", figure, seconds / minute <= 0.01, "1%")
    return met


if __name__ == "__main__":
    sys.exit(not main())
