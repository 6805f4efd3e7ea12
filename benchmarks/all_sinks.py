"""The CPU that all six sinks add to a minute of 20 ms steps, in a real kernel, with Discord 200 ms away."""

import sys
import tempfile
import time
from pathlib import Path

import nbformat
from measure import cost_of, on_a_terminal, verdict
from nbclient import NotebookClient

HERE = Path(__file__).parent.absolute()
STEPS = 3000


def train(step: int) -> dict[str, float]:
    time.sleep(0.02)  # as when waiting for a GPU
    return {"loss": 1 / step + step % 7 / 100, "accuracy": step / STEPS, "lr": 1e-3}


def bare() -> None:
    for step in range(1, STEPS + 1):
        train(step)


def watched(sinks: list[str], steps: int = STEPS) -> None:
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
    first = cost_of(lambda: watched(sinks, 3))
    without, with_sinks = cost_of(bare), cost_of(lambda: watched(sinks))
    Path("costs").write_text(f"{first.process} {with_sinks.process - without.process} {without.wall}")


def main() -> bool:
    sys.path.append(str(HERE.parent / "tests/helpers"))
    from fake_discord import WEBHOOK_URL, FakeDiscord

    with FakeDiscord() as server, tempfile.TemporaryDirectory() as folder:
        server.latency = 0.2
        imports = f"import sys; sys.path.append({str(HERE)!r}); import all_sinks"
        cell = nbformat.v4.new_code_cell(f"{imports}; all_sinks.in_kernel({server.base!r}, {WEBHOOK_URL!r})")
        NotebookClient(nbformat.v4.new_notebook(cells=[cell]), resources={"metadata": {"path": folder}}).execute()
        imports_seconds, added, minute = map(float, Path(folder, "costs").read_text().split())
    charts = len(set(server.files.values()))
    print(f"imports, once: {imports_seconds:.1f} s; Discord got {len(server.requests)} requests and {charts} charts")
    return verdict("added CPU", f"{added:.2f} s in {minute:.0f} s: {added / minute:.1%}", added / minute <= 0.01, "1%")


if __name__ == "__main__":
    sys.exit(not main())
