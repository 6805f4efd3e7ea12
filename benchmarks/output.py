"""What keeping the output adds to a printed line, with `track` and under `eventbus run`."""

import os
import pty
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import Cost, side_by_side, verdict

LINES = 100_000
JOB = """
import sys, time, eventbus
with eventbus.track(sinks=[], output=sys.argv[1] == "kept"):
    began = time.perf_counter()
    for step in range(int(sys.argv[2])):
        print(f"step {step} | loss {1 / (step + 1):.6f} | lr 3.0e-04 | tokens/s {step % 9973} | grad_norm 0.53")
    open("seconds", "w").write(str(time.perf_counter() - began))
"""
RUN = [sys.executable, "-m", "eventbus", "run", "--sinks", "jsonl"]
PYTHON = [sys.executable, "-c", JOB]
WAYS = {
    "track": ([*PYTHON, "off"], [*PYTHON, "kept"]),
    "eventbus run": ([*RUN, "--no-output", "--", *PYTHON, "off"], [*RUN, "--", *PYTHON, "kept"]),
}


def cost_of_job(command: list[str], place: str) -> Cost:
    """The time of the printing loop, the CPU of all processes, and the time until the command has ended."""
    ours, theirs = pty.openpty() if place == "terminal" else os.pipe()
    with subprocess.Popen(["cat"], stdin=ours, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        subprocess.run([*command, str(LINES)], stdout=theirs, stderr=theirs, check=True)
        after, wall = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - began
        os.close(theirs)
    os.close(ours)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(float(Path("seconds").read_text()), cpu, wall)


def compare(way: str, place: str) -> bool:
    without, kept = WAYS[way]
    costs = side_by_side({"off": lambda: cost_of_job(without, place), "on": lambda: cost_of_job(kept, place)}, 3)
    newest = max(Path(os.environ["EVENTBUS_DIR"]).glob("*/*.log"), key=os.path.getmtime)
    if f"step {LINES - 1} |" not in newest.read_text():
        sys.exit("the output was not kept")
    loop, cpu, wall = ((on - off) / LINES * 1e6 for on, off in zip(costs["on"], costs["off"], strict=True))
    figure = f"{loop:.1f} µs more than {costs['off'].thread / LINES * 1e6:.1f} µs a line"
    figure += f"; {wall:.1f} µs until the exit, and {cpu:.1f} µs of CPU in all processes"
    return verdict(f"{way}, to a {place}", figure, max(loop, wall) < 20, "20 µs")


def main() -> bool:
    os.environ.pop("PYTHONUNBUFFERED", None)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        results = [compare(way, place) for way in WAYS for place in ("pipe", "terminal")]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
