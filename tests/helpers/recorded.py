"""Writes event files directly, for tests that need many runs, or runs that have died."""

import time
import uuid
from pathlib import Path

from eventbus import events as ev
from eventbus._record.writing import encode, heartbeat


class Job:
    """One attempt on another host, whose steps are a second apart."""

    def __init__(self, name, file=None, *, began=None, step=0, **start):
        self.path = Path(file or f"runs/{name}.jsonl")
        self.run, self.step, self.time = uuid.uuid4().hex[:12], step, time.time() - 86_400 if began is None else began
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.add(ev.RunStart, **{"name": name, "host": "elsewhere", "id": self.run, **start})

    def append(self, data):
        with self.path.open("ab") as file:
            file.write(data)
        return self

    def add(self, kind, **fields):
        return self.append(encode([kind(run=self.run, time=self.time, step=self.step, **fields)]))

    def steps(self, metrics, seconds=1):
        """Each item is a step's loss, or all its metrics."""
        events = []
        for each in metrics:
            self.step, self.time = self.step + 1, self.time + seconds
            values = each if isinstance(each, dict) else {"loss": each}
            events.append(ev.Step(run=self.run, time=self.time, step=self.step, metrics=values))
        return self.append(encode(events))

    def result(self, split="val", **metrics):
        return self.add(ev.EvalEnd, split=split, metrics=metrics)

    def beat(self, now, signal=None):
        return self.append(heartbeat(self.run, now, signal))

    def end(self, status="finished", **fields):
        return self.add(ev.RunEnd, status=status, **fields)
