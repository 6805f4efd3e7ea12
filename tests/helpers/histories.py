"""Jobs start, die, resume, branch and evaluate in any order, and their files are handled roughly.

Every view has to agree with run_model.py. Set SIMULATED_HISTORIES to a number for a longer search.
"""

import contextlib
import csv
import gzip
import logging
import logging.handlers
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from run_model import Attempt, Value, World, best_of
from simulated_job import SMALL_LIMITS, Job

import eventbus
from eventbus._browse.listing import Listing
from eventbus._bus.context import SinkContext
from eventbus._cli.main import main
from eventbus._companion.commands import replay
from eventbus._companion.playback import Playback
from eventbus._companion.watching import Watching
from eventbus._record import liveness, opening
from eventbus._record.catalog import Catalog
from eventbus._record.column_cache import ColumnCache
from eventbus._support.warn import WarnOnce

METRICS = "loss", "late", "val/loss", "test/score", "early/score"

choices = st.integers(0, 40)
actions = st.lists(st.sampled_from(["step", "save", "evaluate", "skip", "late", "save over"]), max_size=5)
work = st.just(["step", "step", "evaluate", "save", "step", "evaluate"]) | actions
endings = st.sampled_from(["dead", "finished", "stopped", "interrupted", "failed", None])
previews = st.sampled_from([0, 0, 0, 1, 2])


def search(histories):
    return settings(
        max_examples=int(os.environ.get("SIMULATED_HISTORIES", histories)),
        stateful_step_count=16,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )


class Heard(eventbus.Sink):
    """The values of each attempt, and its last state."""

    overflow, wants_history = "wait", True

    def __init__(self):
        self.values, self.states = {}, {}

    def write(self, events, state):
        self.states[state.run] = state
        for event in events:
            prefix = f"{event.split}/" if event.kind == "eval_end" else ""
            found = [Value(event.step, prefix + name, each) for name, each in getattr(event, "metrics", {}).items()]
            self.values.setdefault(event.run, []).extend(found)


class Histories(RuleBasedStateMachine):
    job_type = Job

    def __init__(self):
        super().__init__()
        self.world, self.jobs, self.count = World(), {}, 0
        self.stale = {}
        """Summaries and marks as they once were."""
        self.cleanup = contextlib.ExitStack()
        folder = self.cleanup.enter_context(tempfile.TemporaryDirectory(dir="."))
        self.patch = self.cleanup.enter_context(pytest.MonkeyPatch.context())
        self.patch.setenv("XDG_CACHE_HOME", os.path.abspath(f"{folder}/cache"))
        self.patch.chdir(folder)
        for limit in SMALL_LIMITS:
            self.patch.setattr(*limit)
        self.hide_the_killed()
        self.log = logging.handlers.BufferingHandler(10**6)
        logging.getLogger("eventbus").addHandler(self.log)
        self.cleanup.callback(logging.getLogger("eventbus").removeHandler, self.log)
        self.ahead, self.watched = 0, Heard()
        self.playback = Playback([self.watched], SinkContext(is_replay=True), self.clock)
        self.cleanup.callback(self.playback.close, is_hurried=True)
        catalog = Catalog(["runs"], clock=self.clock, may_be_absent=True)
        self.watching = Watching(catalog, self.playback, 120, WarnOnce())
        self.served = None

    def hide_the_killed(self):
        def process_lives(start):
            return not any(each.id == start.run and each.status == "dead" for each in self.world.attempts)

        for module in (liveness, opening):
            self.patch.setattr(module, "process_lives", process_lives)

    def clock(self):
        return time.time() + self.ahead

    def new_value(self):
        self.count += 1
        return float(self.count * 7919 % 10007)

    # What jobs do

    def launch(self, attempt, previews, work, ending):
        early = [self.new_value() for _ in range(previews)]
        attempt.previews = [
            Attempt(attempt.name, attempt.lr, trains=False, status="finished", values=[Value(0, "early/score", each)])
            for each in early
        ]
        config = {"lr": attempt.lr, **({"resume_from": f"checkpoint-{attempt.start}"} if attempt.start else {})}
        start = {"start_step": attempt.start, "task": "train" if attempt.trains else "evaluate"}
        if attempt.saver is not None:
            start["follows"] = [{"id": attempt.saver.run.id, "attempt": attempt.saver.id}]
        options = {"name": attempt.name, "id": attempt.given_id, "config": config}
        job = self.jobs[attempt] = self.job_type(options, start, early)
        told = job.tell()
        for each, id in zip([*attempt.previews, attempt], [*told["previews"], told["lineage"]["attempt"]], strict=True):
            each.id = id
        self.world.begin(attempt)
        self.go_on(attempt, work, ending)

    def go_on(self, attempt, work, ending):
        for action in work:
            self.check_live(attempt, self.act(attempt, action))
        if ending is None:
            return
        self.world.end(attempt, ending)
        job = self.jobs.pop(attempt)
        if attempt.status == "dead":
            job.kill()
        else:
            told = job.tell("finish", attempt.status)
            self.check_live(attempt, told)
            if not attempt.only_looked or attempt.run.main.status not in ("running", "dead"):
                assert told["run_status"] == (attempt if not attempt.only_looked else attempt.run.main).status

    def act(self, attempt, action):
        job, value = self.jobs[attempt], self.new_value()
        if action in ("step", "skip") or isinstance(action, int):
            step = {"step": attempt.step + 1, "skip": attempt.step + 3}.get(action, action)
            self.world.step(attempt, step)
            attempt.values.append(Value(step, "loss", value))
            return job.tell("step", loss=value) if action == "step" else job.tell("record", {"loss": value}, step)
        if action == "late":
            attempt.values.append(Value(step := max(0, attempt.step - 2), "late", value))
            return job.tell("record", {"late": value}, step)
        if action in ("evaluate", "test"):
            split, name = ("val", "loss") if action == "evaluate" else ("test", "score")
            attempt.values.append(Value(attempt.step, f"{split}/{name}", value))
            return job.tell("evaluated", split, {name: value})
        path = "last" if action == "save over" else f"saved-{value:.0f}"
        attempt.saved[path] = attempt.step, attempt.values_until(attempt.step)
        Path(path).touch()
        return job.tell("checkpoint_saved", path)

    def past_step(self, choice):
        """Any step of any attempt will do for a checkpoint, also one that has been superseded."""
        made = [(each, step) for each in self.world.attempts for step in each.steps]
        return made[-1 - choice % len(made)]

    def has_steps(self):
        return any(each.steps for each in self.world.attempts)

    @initialize(id=st.sampled_from(["a", None]), ending=endings)
    def first_run(self, id, ending):
        self.launch(Attempt("job", 0, given_id=id), 0, ["step", "evaluate", "save"] * 4, ending)

    @rule(
        name=st.sampled_from(["job", "other"]),
        id=st.sampled_from([None, "a", "b"]),
        lr=st.integers(0, 1),
        previews=previews,
        work=work,
        ending=endings,
    )
    def start(self, name, id, lr, previews, work, ending):
        self.launch(Attempt(name, lr, given_id=id), previews, work, ending)

    @rule(choice=choices, by=st.sampled_from(["lineage", "id", "both"]), previews=previews, work=work, ending=endings)
    def resume(self, choice, by, previews, work, ending):
        saver, step = self.past_step(choice)
        attempt = Attempt(saver.run.name, saver.lr, step)
        attempt.given_id = None if by == "lineage" else saver.run.id
        attempt.saver = None if by == "id" else saver
        self.launch(attempt, previews, work, ending)

    @rule(choice=choices, previews=previews, work=work, ending=endings)
    def resume_with_neither(self, choice, previews, work, ending):
        saver, step = self.past_step(choice)
        self.launch(Attempt(saver.run.name, saver.lr, step), previews, work, ending)

    @rule(choice=choices, before=st.lists(st.just("test"), max_size=1), work=work, ending=endings)
    def resume_without_start_step(self, choice, before, work, ending):
        saver, step = self.past_step(choice)
        self.launch(Attempt(saver.run.name, saver.lr, given_id=saver.run.id), 0, [*before, step, *work], ending)

    @rule(
        choice=choices,
        name=st.sampled_from(["job", "other"]),
        id=st.sampled_from([None, "a", "c"]),
        has_lineage=st.booleans(),
        work=work,
        ending=endings,
    )
    def resume_as_another(self, choice, name, id, has_lineage, work, ending):
        saver, step = self.past_step(choice)
        self.launch(Attempt(name, 1, step, given_id=id, saver=saver if has_lineage else None), 0, work, ending)

    @rule(choice=choices, by=st.sampled_from(["trainer", "loop", "loop without start_step"]))
    def look(self, choice, by):
        saver, step = self.past_step(choice)
        attempt = Attempt(saver.run.name, saver.lr, step, trains=False, saver=saver)
        if by != "trainer":
            attempt = Attempt(saver.run.name, saver.lr, step if by == "loop" else 0, given_id=saver.run.id)
        self.launch(attempt, 0, [], None)
        if choice % 2 and self.world.has_made(attempt, step):
            attempt.values.append(Value(step, "test/score", value := self.new_value()))
            self.jobs[attempt].tell("record", {"test/score": value}, step)
        self.go_on(attempt, [] if attempt.values else ["test"], "finished")

    @precondition(lambda self: self.jobs)
    @rule(choice=choices, work=work, ending=endings)
    def train_on(self, choice, work, ending):
        self.go_on(list(self.jobs)[choice % len(self.jobs)], work, ending)

    # What people do to the files

    @rule(
        choice=choices,
        at=choices,
        how=st.sampled_from(["copy", "stale copy", "gzip", "split", "rotate", "lose summary", "lose marks"]),
    )
    def handle_file(self, choice, at, how):
        files = sorted(Path("runs").glob("*/attempt-*.jsonl"), key=self.place_of_file)
        if not files:
            return
        path = files[-1 - choice % len(files)]
        data, self.count = path.read_bytes(), self.count + 1
        lines, owner = data.splitlines(keepends=True), self.world.attempts[self.place_of_file(path)]
        if owner.awaits_step and owner in self.jobs:  # its file is about to move
            return
        cut = 1 + at % len(lines)
        if how in ("copy", "stale copy"):
            copy = Path("runs", ["backup", path.parent.name][at % 2], f"copy-{self.count}.jsonl")
            copy.parent.mkdir(exist_ok=True)
            copy.write_bytes(data if how == "copy" else b"".join(lines[:cut]))
        elif how == "gzip" and owner not in self.jobs:
            Path(f"{path}.gz").write_bytes(gzip.compress(data))
            path.unlink()
        elif how == "split" and owner not in self.jobs and cut < len(lines):
            Path(f"{path}.{self.count}").write_bytes(b"".join(lines[:cut]))
            path.write_bytes(b"".join(lines[cut:]))
        elif how == "rotate":
            path.rename(f"{path}.{self.count}")
        elif how.startswith("lose"):
            path.with_suffix(".marks" if how == "lose marks" else ".summary.json").unlink(missing_ok=True)

    def place_of_file(self, path):
        text = path.read_text().partition("\n")[0]
        return next(at for at, each in enumerate(self.world.attempts) if f'"run":"{each.id}"' in text)

    @rule()
    def swap_in_stale_summaries(self):
        present = {path: path.read_bytes() for path in Path("runs").glob("*/attempt-*") if ".jsonl" not in path.name}
        for path, data in self.stale.items():
            path.write_bytes(data)
        self.stale = present

    # What the views say

    @rule(clears_cache=st.booleans())
    def look_at_everything(self, clears_cache):
        if clears_cache:
            shutil.rmtree("cache", ignore_errors=True)
        self.check_listing(eventbus.read_runs("runs"))
        self.served = self.served or (Listing(["runs"], clock=self.clock), ColumnCache(100))
        self.ahead += 5  # for a full look at the folder
        self.check_page(*self.served)
        while self.watching.poll():
            pass

    def check_live(self, attempt, told):
        if not attempt.awaits_step:
            assert (told["id"], told["first_attempt"]) == (attempt.run.id, attempt.run.first.id)
            assert told["knows_past"] == (attempt.base is not None and not attempt.known_from)
            assert told["best"] == best_of(attempt.values_until(attempt.step))

    def check_listing(self, rows):
        listed = {(row["name"], row["id"]): row for row in rows}
        assert sorted(listed) == sorted((run.name, self.world.listed_id(run)) for run in self.world.runs)
        for run in self.world.runs:
            row, judged = listed[run.name, self.world.listed_id(run)], run.judged()
            best, best_step = best_of(judged) or (None, None)
            expected = {"status": run.main.status, "step": run.step, "attempts": len(run.attempts)}
            expected |= {"best": best, "best_step": best_step}
            may_be_gone = row["best_checkpoint"] is None and Path("last").exists()  # any run may have saved over it
            assert may_be_gone or row["best_checkpoint"] in run.best_checkpoints()
            expected["parent"] = run.parent and self.world.listed_id(run.parent.run)
            expected["parent_step"] = run.parent and run.parent_step
            for name in METRICS:
                if values := sorted((each for each in judged if each.name == name), key=lambda each: each.step):
                    expected[f"last/{name}"] = values[-1].value
                # An evaluation afterwards only adds metrics that the training did not have.
                numbers = [each.value for each in values or run.kept() if each.name == name]
                expected |= {f"min/{name}": min(numbers, default=None), f"max/{name}": max(numbers, default=None)}
            assert {column: row.get(column) for column in expected} == expected

    def check_page(self, listing, cache):
        entries = listing.refresh()
        self.check_listing([each.row for each in entries])
        for entry in entries:
            run = next(run for run in self.world.runs if run.first.id == entry.run.first_attempt)
            if "numpy" in sys.modules:  # the page needs it, and the quick tests must not import it
                assert sorted(_drawn(entry.run, cache)) == sorted(run.drawn())

    def check_tables(self):
        kept = sorted(sorted(run.kept()) for run in self.world.runs if run.kept())
        assert _by_run(eventbus.read_metrics("runs")) == kept
        assert main(["export", "runs", "-o", "all.csv"]) == 0
        assert _by_run(csv.DictReader(Path("all.csv").read_text().splitlines())) == kept
        rows = eventbus.read_metrics("runs", superseded=True)
        assert sorted((value, row["attempt"], row["superseded"]) for row in rows for value in _values(row)) == sorted(
            (value, each.run.attempts.index(each) + 1, value in each.superseded)
            for each in self.world.attempts
            for value in each.values
        )

    def check_heard(self, heard, *, knew_all):
        for attempt in self.world.attempts:
            state = heard.states[attempt.id]
            assert heard.values.get(attempt.id, []) == attempt.values
            assert state.status == attempt.status.replace("dead", "unknown")
            if knew_all or attempt.steps:
                assert (state.id, state.first_attempt) == (attempt.run.id, attempt.run.first.id)
            if attempt.steps:
                assert (state.best and state.best[1:3]) == best_of(attempt.values_until(attempt.step))

    def check_the_end(self):
        for attempt in list(self.jobs):
            self.go_on(attempt, [], "dead")
        self.look_at_everything(clears_cache=False)
        self.ahead += 200  # for the watcher to be sure of the deaths
        self.watching.poll()
        self.playback.close()
        self.check_heard(self.watched, knew_all=False)
        self.check_tables()
        self.check_page(Listing(["runs"]), ColumnCache(100))
        (catalog := Catalog(["runs"])).refresh()
        replay(catalog, [replayed := Heard()])
        self.check_heard(replayed, knew_all=True)
        self.check_warnings([each.getMessage() for each in self.log.buffer])

    def check_warnings(self, texts):
        kinds = Counter("new run" if "as a new run" in text else text for text in texts if "was removed" not in text)
        assert kinds == Counter({"new run": self.world.warnings})

    def teardown(self):
        with self.cleanup:
            try:
                if self.world.attempts and sys.exc_info()[1] is None:
                    self.check_the_end()
            finally:
                for job in self.jobs.values():
                    job.kill()


def _values(row):
    return [Value(int(row["step"]), name, float(row[name])) for name in METRICS if row.get(name)]


def _by_run(rows):
    found = {}
    for row in rows:
        found.setdefault(row["run"], []).extend(_values(row))
    return sorted(map(sorted, found.values()))


def _drawn(run, cache):
    from eventbus._page.values import RunValues

    values = RunValues(run, cache)
    for name in values.names:
        steps, numbers = (each.tolist() for each in values.points(name))
        assert steps == sorted(steps)
        yield from (Value(step, name, number) for step, number in zip(steps, numbers, strict=True))
