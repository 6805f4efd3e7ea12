"""Jobs start, die, resume, fork and evaluate in random order. Every view must agree with a plain model of them."""

import csv
import multiprocessing
import os
import random
import re
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import simulated_job
from support import board_scalars

import eventbus
from eventbus._browse.catalog import Catalog
from eventbus._bus.playback import Playback
from eventbus._cli.main import main
from eventbus._record.follow import Follower

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["simulated_job", "eventbus.sinks.tensorboard.run"])


@dataclass
class Truth:
    name: str
    number: int
    knows: str
    """What it has to go by when it resumes: an id, a checkpoint with our lineage, or nothing."""
    losses: dict = field(default_factory=dict)
    results: dict = field(default_factory=dict)
    checkpoints: dict = field(default_factory=dict)
    tests: list = field(default_factory=list)
    step: int = 0
    status: str = "running"
    job: object = None

    @property
    def best(self):
        return min(self.results.values())


class Job:
    def __init__(self, options, start, previews=False):
        self._pipe, theirs = PROCESSES.Pipe()
        self.process = PROCESSES.Process(
            target=simulated_job.serve, args=(os.getcwd(), theirs, options, start, previews), daemon=True
        )
        self.process.start()
        theirs.close()
        self.lineage = self._pipe.recv()

    def tell(self, *command):
        self._pipe.send(command)
        answer = self._pipe.recv()
        if command[0] in ("kill", "finish"):
            self.process.join()
        return answer


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.runs = []
        self._values = iter(self.random.sample(range(1001, 9999), 8000))

    def act(self):
        live = [run for run in self.runs if run.job]
        over = [run for run in self.runs if not run.job]
        choices = [
            (self.start, [None] * 2 * (len(live) < 4)),
            (self.train, live),
            (self.end, live * 2),
            (self.resume, [run for run in over if len(live) < 4] * 2),
            (self.fork, [run for run in live if run.knows == "lineage" and len(live) < 4][:1]),
            (self.test, [run for run in self.runs if run.knows != "nothing"][-2:]),
        ]
        action, run = self.random.choice([(action, run) for action, runs in choices for run in runs])
        action(run)

    def options(self, run):
        # Only a run with nothing else to go by has settings that tell it from the others.
        config = {"lr": run.number if run.knows == "nothing" else 0}
        return {
            "name": run.name,
            "config": config,
            "id": f"job-{run.number}" if run.knows == "id" else None,
            "tags": [str(run.number)],
        }

    def launch(self, run, step=0, lineage=None, **start):
        follows = [lineage] if lineage and run.knows == "lineage" else []
        previews = run.knows == "lineage" and not start and self.random.random() < 0.4
        return Job(self.options(run), {"start_step": step, "follows": follows, **start}, previews)

    def start(self, _):
        run = Truth(
            self.random.choice(["train", "train", "other"]),
            len(self.runs) + 1,
            self.random.choice(["id", "lineage", "nothing"]),
        )
        self.runs.append(run)
        run.job = self.launch(run)
        self.train(run)

    def train(self, run):
        for saves in (True, False):
            losses = {run.step + n: next(self._values) for n in range(1, self.random.randint(2, 4))}
            run.job.tell("steps", *losses.values())
            run.losses |= losses
            run.step = max(losses)
            run.results[run.step] = next(self._values)
            run.job.tell("evaluate", "val", run.results[run.step])
            if saves:
                run.job.tell("save")
                run.checkpoints[run.step] = run.job.lineage

    def end(self, run):
        run.status, job, run.job = self.random.choice(["finished", "failed", "unknown"]), run.job, None
        if run.status == "unknown":
            job.tell("kill")
        else:
            best_seen_live = job.tell("finish", None if run.status == "finished" else RuntimeError("crash"))
            assert best_seen_live == run.best

    def resume(self, run):
        run.step, run.status = self.random.choice(list(run.checkpoints)), "running"
        run.job = self.launch(run, run.step, run.checkpoints[run.step])
        for kept in (run.losses, run.results, run.checkpoints):
            for step in [step for step in kept if step > run.step]:
                del kept[step]
        self.train(run)

    def fork(self, parent):
        step = self.random.choice(list(parent.checkpoints))
        self.runs.append(run := Truth(parent.name, len(self.runs) + 1, "lineage", step=step))
        run.job = self.launch(run, step, parent.checkpoints[step])
        parent.job.tell("save")
        self.train(run)

    def test(self, run):
        step = self.random.choice(list(run.checkpoints))
        job = self.launch(run, step, run.checkpoints[step], task="evaluate")
        run.tests.append((step, next(self._values)))
        job.tell("evaluate", "test", run.tests[-1][1])
        job.tell("finish", None)


class LastStates(eventbus.Sink):
    wants_history = True

    def __init__(self):
        self.by_id = {}

    def write(self, events, state):
        if state.trains:
            self.by_id[state.id] = state


def curves_in_table(rows):
    found = {}
    for row in rows:
        losses, results = found.setdefault(row["run"], ({}, {}))
        for values, name in ((losses, "loss"), (results, "val/loss")):
            if row.get(name):
                assert int(row["step"]) not in values
                values[int(row["step"])] = float(row[name])
    return sorted((sorted(losses.items()), sorted(results.items())) for losses, results in found.values())


def curves_in_board(root):
    boards = [board_scalars(folder) for folder in (Path(root), *Path(root).glob("run-*"))]
    return sorted((board["train/loss"], board["val/loss"]) for board in boards)


def outcomes_in(rows):
    return sorted((row["status"].replace("dead", "unknown"), row["step"], row["best"]) for row in rows)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_every_view_agrees_with_the_truth(seed, clock, capfd, warned):
    world, watched = World(seed), LastStates()
    with Playback([watched], [Path("all.jsonl")], clock) as playback:
        follower = Follower(Path("all.jsonl"), playback, 120, clock)
        for _ in range(int(os.environ.get("SIMULATED_ACTIONS", 36))):
            world.act()
            follower.poll()
            for path in filter(os.path.exists, ("all.jsonl", "each")):  # each stage is left in the cache
                Catalog([path], clock=clock).refresh()
        for run in [run for run in world.runs if run.job]:
            world.end(run)
        follower.poll()
        clock.advance(60)
        follower.poll()
        playback.flush()

    runs = world.runs
    curves = sorted((sorted(run.losses.items()), sorted(run.results.items())) for run in runs)
    outcomes = sorted((run.status, run.step, run.best) for run in runs)
    rows = eventbus.read_metrics("all.jsonl")
    assert curves_in_table(rows) == curves
    assert main(["export", "all.jsonl", "-o", "all.csv"]) == 0
    assert curves_in_table(csv.DictReader(Path("all.csv").read_text().splitlines())) == curves
    labels = {row["loss"]: row["run"] for row in rows if "loss" in row}
    owners = {value: labels[run.losses[run.step]] for run in runs for _, value in run.tests}
    assert all(owners[row["test/loss"]] == row["run"] for row in rows if "test/loss" in row)

    clock.advance(200)
    for path in ("all.jsonl", "each"):
        listed = [each.row for each in Catalog([path], clock=clock).refresh()]
        assert outcomes_in(listed) == outcomes
        assert sorted((row["min/loss"], row["max/loss"], row["last/loss"]) for row in listed) == sorted(
            (min(run.losses.values()), max(run.losses.values()), run.losses[max(run.losses)]) for run in runs
        )
    assert curves_in_board("board") == curves
    states = watched.by_id.values()
    assert sorted((state.status, state.step, state.best.value) for state in states) == outcomes
    assert sorted(int(state.start.tags[0]) for state in states) == [run.number for run in runs]

    capfd.readouterr()
    assert main(["replay", "all.jsonl", "--sinks", "terminal:told/", "tensorboard:replayed"]) == 0
    assert curves_in_board("replayed") == curves
    pattern = r"(?:status )?(\w+) at step (\d+) after .*\n(?:  \S*loss .*\n)+  best +val/loss (\d+)"
    summaries = [found[-1] for log in Path("told").iterdir() if (found := re.findall(pattern, log.read_text()))]
    assert sorted((status, int(step), int(best)) for status, step, best in summaries) == outcomes
    assert warned() == []
