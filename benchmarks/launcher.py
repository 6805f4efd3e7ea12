"""What `eventbus run` adds to a command's start-up, and to the job's own CPU when it feeds TensorBoard and Discord."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from measure import verdict

RUN = [sys.executable, "-m", "eventbus", "run"]
FIRST_LINE = [sys.executable, "-c", "import time; print(time.time())"]
JOB = """
import time, eventbus
with eventbus.track(total_steps=1000) as run:
    for step in range(1, 1001):
        time.sleep(0.01)
        run.step(loss=1 / step, accuracy=step / 1000)
print(time.process_time())
"""
# The supervisor is told where the loopback server is, which no option can do.
SUPERVISOR = "import sys, discord; discord.http.Route.BASE = sys.argv.pop(1); import eventbus.__main__"


def seconds_to_first_line(command: list[str]) -> float:
    start = time.time()
    return float(subprocess.run(command, capture_output=True, check=True).stdout) - start


def cpu_of_job(api: str, sinks: list[str]) -> float:
    command = [sys.executable, "-c", SUPERVISOR, api, "run", "--sinks", *sinks, "--", sys.executable, "-c", JOB]
    return float(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])


def main() -> bool:
    sys.path.append(str(Path(__file__).absolute().parent.parent / "tests/helpers"))
    from fake_discord import WEBHOOK_URL, FakeDiscord

    with tempfile.TemporaryDirectory() as folder, FakeDiscord() as server:
        os.chdir(folder)
        added = median(
            seconds_to_first_line([*RUN, "--", *FIRST_LINE]) - seconds_to_first_line(FIRST_LINE) for _ in range(9)
        )
        choices = ["jsonl"], ["tensorboard", f"discord:{WEBHOOK_URL}"]
        bare, fed = map(
            median, zip(*([cpu_of_job(server.base, sinks) for sinks in choices] for _ in range(3)), strict=True)
        )
        if not server.titled("finished") or not list(Path(os.environ["EVENTBUS_DIR"]).rglob("*tfevents*")):
            sys.exit("the sinks were not fed")
    met = verdict("start-up", f"{added:.2f} s more", added < 0.3, "0.3 s")
    return met & verdict(
        "the job's CPU",
        f"{fed:.2f} s against {bare:.2f} s: {fed / bare:.2f}x",
        fed / bare < 1.05,
        "no higher, within 5%",
    )


if __name__ == "__main__":
    sys.exit(not main())
