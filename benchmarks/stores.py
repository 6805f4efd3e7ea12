"""A record in a real S3 server that is 50 ms away: listing 1,000 runs, and the requests that a day's run makes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from measure import verdict
from sweeps import write_sweep

from eventbus import events as ev
from eventbus._record.output_file import OutputFile
from eventbus._record.printed import Line
from eventbus._record.stores.client import Store
from eventbus._record.stores.uploading import Uploading
from eventbus._record.writing import encode

RUNS, DAY, STEPS, STEPS_BETWEEN_RESULTS = 1000, 86_400, 1_000_000, 5000


def seconds_to_list(url: str) -> float:
    began = time.perf_counter()
    table = subprocess.run([sys.executable, "-m", "eventbus", "runs", url], capture_output=True, check=True).stdout
    assert table.count(b"finished") == RUNS
    return time.perf_counter() - began


def play_a_day(url: str, root: Path) -> None:
    """The companion's own code, on a clock that jumps. The job prints, and evaluates and saves 200 times."""
    (file := root / "day-a" / "attempt-1.jsonl").parent.mkdir(parents=True)
    now, made, output = time.time(), 0, OutputFile()
    file.write_bytes(encode([ev.RunStart(time=now)]))
    file.with_suffix(".summary.json").write_text("{}")
    uploading = Uploading(Store(url), root)
    for second in range(2, DAY + 1, 2):
        events: list[ev.Event] = []
        for step in range(made + 1, (made := STEPS * second // DAY) + 1):
            events.append(ev.Step(time=now + second, step=step, metrics={"loss": 1 / step}))
            if step % STEPS_BETWEEN_RESULTS == 0:
                events.append(ev.EvalEnd(time=now + second, step=step, split="val", metrics={"loss": 1 / step}))
                events.append(ev.Checkpoint(time=now + second, step=step, path=f"{step}.pt"))
        with file.open("ab") as lines:
            lines.write(encode(events))
        os.utime(file, (now + second, now + second))
        output.add([Line(now + second, f"step {made}")])
        output.save(file)
        uploading.send(now + second, is_last=second == DAY)


def main(scratch: Path) -> bool:
    sys.path += [str(Path(__file__).absolute().parent.parent / each) for each in ("tests", "tests/helpers")]
    from stores_on_loopback import Relay, Seaweed

    os.environ.update(XDG_CACHE_HOME=str(scratch / "cache"), AWS_EC2_METADATA_DISABLED="true")
    write_sweep(scratch / "sweep", RUNS, 1000)
    with Seaweed(scratch) as server, Relay(server.port) as near, Relay(server.port, delay=0.05) as far:
        os.environ.update(near.environment)
        Uploading(Store(url := server.new_url()), scratch / "sweep").send(time.time(), is_last=True)
        near.requests.clear()
        play_a_day(server.new_url(), scratch / "day")
        os.environ.update(far.environment)
        first, later, count = seconds_to_list(url), median(seconds_to_list(url) for _ in range(5)), len(near.requests)
    return all(
        [
            verdict("first listing", f"{first:.1f} s", first <= 10, "10 s"),
            verdict("a later listing", f"{later:.1f} s", later <= 3, "3 s"),
            verdict("requests in a day", f"{count:,}", count < 10_000, "10,000"),
        ]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(folder)))
