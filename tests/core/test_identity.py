"""Where an attempt is recorded, and which run it belongs to. test_histories.py mixes these cases."""

import errno
import gzip
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from attempts import in_file, train
from support import of_kind, run_script, saved, wait_until

import eventbus
from eventbus import events as ev
from eventbus._cli.main import main
from eventbus._record import attempt_file, opening
from eventbus._record.writing import encode, heartbeat
from eventbus._view import phrases
from eventbus.extending import RunOptions
from eventbus.testing import Recorder


def begin(step=0, saver=None, *, task="train", after=(), name="job", sinks=(), **options):
    """As a trainer does, whose checkpoint holds the lineage of the session that saved it."""
    follows = [each.lineage for each in (*after, saver) if each is not None]
    options = RunOptions(name=name, sinks=list(sinks), system=False, **options)
    return eventbus.Session(options, task=task, start_step=step, follows=follows)


def go_on(session, loss, end, status="interrupted"):
    """The loss says which attempt made a step. With no status, it stays alive."""
    while session.step < end:
        session.advance({"loss": loss})
    if status is None:
        session.bus.flush()
    else:
        session.finish(status)
    return session


def evaluate(session, **metrics):
    session.emit(ev.EvalEnd, split="val", metrics=metrics)
    return session


def previews(count, **options):
    made = []
    for _ in range(count):
        made.append(go_on(evaluate(begin(task="evaluate", after=made[-1:], **options), early=9), 0, 0, "finished"))
    return made[-1:]


def curves(*paths):
    return list(in_file(*paths or ["runs"]).values())


def listed(*columns, paths=()):
    rows = sorted(eventbus.read_runs(*paths), key=lambda row: row["started"])
    return [tuple(row[column] for column in columns) for row in rows]


def files(folder="."):
    return sorted(str(path) for path in Path(folder).rglob("*.jsonl"))


def bytes_read_by(work):
    def so_far():
        return int(Path("/proc/self/io").read_text().split()[1])

    before = so_far()
    work()
    return so_far() - before


needs_counters = pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="only Linux counts what is read")


# The record


def is_code(path):
    return path.suffix in (".txt", ".diff")


def test_each_attempt_has_its_own_file_in_its_runs_folder():
    for start in (0, 1):
        with eventbus.track("digits", id="lr-0.1", start_step=start) as run:
            run.step(loss=1)
            run.checkpoint_saved("last")

    assert os.listdir("runs") == ["digits-lr-0.1"]
    assert sorted(path.name for path in Path("runs/digits-lr-0.1").glob("[!.]*") if not is_code(path)) == [
        f"attempt-{number}.{ending}" for number in (1, 2) for ending in ("jsonl", "marks", "summary.json")
    ]


@pytest.mark.parametrize(
    ("options", "variable", "place"),
    [
        ({}, None, "runs"),
        ({"sinks": "jsonl"}, None, "runs"),
        ({}, "variable", "variable"),
        ({"sinks": "jsonl:sink/"}, "variable", "sink"),
        ({"folder": "given"}, "variable", "given"),
        ({"folder": False}, "variable", None),
    ],
)
def test_where_the_record_goes(options, variable, place, monkeypatch, warned):
    if variable is not None:
        monkeypatch.setenv("EVENTBUS_DIR", variable)
    train(1, 0, 1, id="a", **{"sinks": [], **options})

    assert (os.listdir(), warned()) == ([] if place is None else [place], [])
    assert files() == ([] if place is None else [f"{place}/job-a/attempt-1.jsonl"])


def test_the_commands_read_the_variable_too(monkeypatch):
    monkeypatch.setenv("EVENTBUS_DIR", "elsewhere")
    go_on(begin(id="a"), 1, 1)

    assert listed("id") == [("a",)]


def test_a_folder_sink_beside_the_given_folder_gets_a_copy():
    train(1, 0, 2, sinks="jsonl:sink/", folder="given", id="a")

    assert files() == ["given/job-a/attempt-1.jsonl", "sink/job-a/attempt-1.jsonl"]
    assert curves("given") == curves("sink") == curves("given", "sink") == [[1, 1]]


def test_a_folder_that_cannot_be_written_gives_way_to_the_data_folder(monkeypatch, warned, recorder):
    monkeypatch.setenv("XDG_DATA_HOME", os.path.abspath("data"))
    Path("file").touch()
    go_on(evaluate(go_on(begin(id="a", folder="file/runs"), 1, 2, None), loss=0.5), 1, 2)
    go_on(begin(2, id="a", folder="file/runs", sinks=[recorder]), 2, 3)

    (spare,) = Path("data/eventbus").absolute().iterdir()
    said = f"{os.path.abspath('file/runs')} cannot be written (Not a directory), so this run is recorded in {spare}"
    assert warned() == [f"eventbus: {said}"] * 2
    assert (curves(spare), recorder.state.best.value, recorder.state.folder) == ([[1, 1, 2]], 0.5, spare)


def test_with_no_place_to_write_training_goes_on_and_says_so(monkeypatch, warned, recorder):
    monkeypatch.setenv("XDG_DATA_HOME", os.path.abspath("file/data"))
    Path("file").touch()
    go_on(begin(folder="file/runs", sinks=[recorder]), 1, 2, "finished")

    assert (recorder.state.status, recorder.state.step, files()) == ("finished", 2, [])
    assert ["so this run is not recorded" in text for text in warned()] == [True]


def test_a_name_gives_the_same_folder_in_any_locale():
    source = r"import sys, eventbus; eventbus.track('caf\xe9', id='a', start_step=int(sys.argv[1])).finish()"
    run_script(source, "0", env={"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"})
    run_script(source, "1", env={"PYTHONUTF8": "1"})

    assert (os.listdir(b"runs"), listed("attempts")) == (["café-a".encode()], [(2,)])


def saved_at_each_step(session, *losses):
    for loss in losses:
        evaluate(go_on(session, loss, session.step + 1, None), loss=loss).checkpoint_saved(saved(f"at-{session.step}"))
    return go_on(session, 0, 0)


@pytest.mark.parametrize("change", ["none", "no summary", "no marks", "damaged", "gzipped", "rotated", "copied"])
def test_only_the_event_files_matter(change, recorder):
    saved_at_each_step(begin(id="a"), 5, 3, 4, 1)
    events, marks, summary = (Path(f"runs/job-a/attempt-1.{end}") for end in ("jsonl", "marks", "summary.json"))
    data = events.read_bytes()
    if change in ("no summary", "no marks"):
        (summary if change == "no summary" else marks).unlink()
    elif change == "damaged":
        for each in (marks, summary):
            each.write_bytes(each.read_bytes()[:200])
    elif change == "gzipped":
        Path(f"{events}.gz").write_bytes(gzip.compress(data))
        events.unlink()
    elif change == "rotated":
        Path(f"{events}.1").write_bytes(b"".join(data.splitlines(keepends=True)[:6]))
        events.write_bytes(b"".join(data.splitlines(keepends=True)[6:]))
    elif change == "copied":
        shutil.copytree("runs/job-a", "runs/backup")
    go_on(begin(3, id="a", sinks=[recorder]), 9, 4)

    assert (curves(), recorder.state.best[1:3]) == ([[5, 3, 4, 9]], (3, 2))
    assert listed("attempts", "best", "best_checkpoint") == [(2, 3, "at-2")]


def test_the_marks_of_a_deleted_attempt_do_not_count_for_the_next(recorder):
    saved_at_each_step(begin(id="a"), 9)
    saved_at_each_step(begin(1, id="a"), 1, 1)
    os.unlink("runs/job-a/attempt-2.jsonl")
    saved_at_each_step(go_on(begin(1, id="a"), 8, 4, None), 7, 6)
    go_on(begin(3, id="a", sinks=[recorder]), 5, 4)

    assert recorder.state.best.value == 9


def test_a_value_for_an_earlier_step_does_not_take_a_live_run_back():
    session = go_on(begin(), 1, 4, None)
    session.advance({"loss": 1})
    session.record({"late": 2}, 3)
    go_on(session, 1, 5, None)

    assert listed("status", "step") == [("running", 5)]
    session.finish()


# Which run an attempt belongs to


@pytest.mark.parametrize("id", [None, "a"])
def test_training_from_step_0_is_always_a_new_run(id, warned):
    go_on(begin(saver=go_on(begin(id=id), 1, 2), id=id), 2, 1)

    assert (curves(), listed("parent"), warned()) == ([[1, 1], [2]], [(None,), (None,)], [])


@pytest.mark.parametrize("status", ["interrupted", "finished"])
@pytest.mark.parametrize("by", ["argument", "variable"])
def test_a_given_id_continues_the_newest_run_that_has_it(by, status, monkeypatch):
    go_on(begin(id="job-7"), 1, 3)
    second = go_on(begin(id="job-7"), 2, 3, status)
    if by == "variable":
        monkeypatch.setenv("EVENTBUS_ID", "job-7")
    go_on(begin(2, id="job-7" if by == "argument" else None), 3, 4)

    assert curves() == [[1, 1, 1], [2, 2, 3, 3]]
    assert listed("id", "attempts") == [("job-7", 1), (f"job-7-{second.start.run[:6]}", 2)]


@pytest.mark.parametrize("id", [None, "job-7"])
def test_an_id_as_the_list_shows_it_continues_that_run(id, capfd):
    _, second, _ = (go_on(begin(id=id), loss, 2) for loss in (1, 2, 3))
    shown = ("" if id is None else f"{id}-") + second.start.run[:6]
    assert main(["runs"]) == 0
    assert shown in capfd.readouterr().out.split()
    resumed = go_on(begin(2, id=shown), 4, 3)

    assert (curves(), resumed.start.first_attempt) == ([[1, 1], [2, 2, 4], [3, 3]], second.start.run)


@pytest.mark.parametrize(
    ("status", "step", "expected"),
    [
        ("interrupted", 2, [[1, 1, 2, 2]]),
        ("finished", 3, [[1, 1, 1, 2]]),
        ("finished", 2, [[1, 1, 1], [2, 2]]),
        ("stopped", 3, [[1, 1, 1, 2]]),
        ("stopped", 2, [[1, 1, 1], [2, 2]]),
    ],
)
def test_a_checkpoint_continues_its_run_unless_that_ended_well_beyond_it(status, step, expected, warned):
    first = go_on(begin(), 1, 3, status)
    go_on(begin(step, first, config={"lr": "another"}), 2, 4)

    assert (curves(), warned()) == (expected, [])
    assert listed("parent", "parent_step")[1:] == [(first.start.id, 2)][: len(expected) - 1]


@pytest.mark.parametrize("id", [None, "a"])
def test_a_checkpoint_that_the_run_has_gone_back_from_starts_a_branch_that_can_be_resumed(id, recorder):
    first = go_on(begin(id=id), 1, 3)
    go_on(begin(1, first, id=id), 2, 2)
    branch = go_on(begin(3, first, id=id), 3, 4)
    go_on(begin(4, branch, id=id, sinks=[recorder]), 4, 5)

    assert curves() == [[1, 2], [3, 4]]
    assert [point.mean for point in recorder.state.training_history["loss"]] == [1, 1, 1, 3, 4]


@pytest.mark.parametrize("other", [{"id": "b"}, {"name": "tuned"}, {"name": "tuned", "id": "a"}])
def test_a_checkpoint_under_another_id_or_name_starts_a_branch(other):
    go_on(begin(2, go_on(begin(id="a"), 1, 3), **other), 2, 4)

    assert (curves(), listed("parent", "parent_step")) == ([[1, 1, 1], [2, 2]], [(None, None), ("a", 2)])


def test_branches_under_one_new_name_do_not_take_each_others_place():
    first = go_on(begin(), 1, 3, "finished")
    for loss in (2, 3):
        go_on(begin(2, first, name="tuned"), loss, 4, "finished")

    assert curves() == [[1, 1, 1], [2, 2], [3, 3]]


@pytest.mark.parametrize("id", [None, "a", "x" * 56])
def test_a_loops_branches_under_their_parents_id_each_have_that_parent_and_an_id_of_their_own(id, warned):
    parent = go_on(begin(id=id), 1, 3, "finished").start.id
    starts = (1, "early", 2), (2, "tuned", 3), (2, "tuned", 4)
    branches = [go_on(begin(step, id=parent, name=name), loss, 4) for step, name, loss in starts]
    go_on(begin(4, id=parent, name="early"), 5, 5)
    go_on(begin(4, id=branches[1].start.id, name="tuned"), 6, 5)
    go_on(begin(3, id=branches[0].start.id, name="twig"), 7, 4)

    assert curves() == [[1, 1, 1], [2, 2, 2, 5], [3, 3, 6], [4, 4], [7]]
    assert listed("parent")[1:] == [(parent,)] * 3 + [(branches[0].start.id,)]
    assert (curves(parent[:6] if id is None else id), warned()) == ([[1, 1, 1]], [])


def test_the_stages_of_a_job_under_one_id_each_branch_from_the_last():
    stages = [go_on(begin(step, id="a", name=f"stage{step}"), 1, step + 2, "finished") for step in (0, 2, 4)]

    assert listed("parent") == [(None,), ("a",), (stages[1].start.id,)]


@pytest.mark.parametrize("names", [("generator", "critic"), ("job", "job")])
def test_a_parent_is_not_guessed_among_runs_that_share_an_id(names, warned):
    first, _ = (go_on(begin(id="a", name=name), 1, 3) for name in names)
    go_on(begin(2, id="a", name="tuned"), 2, 3)
    (warning,) = warned()
    named = go_on(begin(2, id=re.search("pass its own id: (.*),", warning)[1], name="again"), 2, 3)

    assert (listed("parent")[:3], named.start.parent_attempt) == ([(None,)] * 3, first.start.run)


@pytest.mark.parametrize(("status", "lr"), [("finished", 1), ("failed", 2)])
def test_a_branch_from_a_later_checkpoint_does_not_continue_its_sibling(status, lr):
    go_on(begin(id="a"), 1, 4, "finished")
    go_on(begin(1, id="a", name="tuned", config={"lr": 1}), 2, 4, status)
    go_on(begin(3, id="a", name="tuned", config={"lr": lr}), 3, 4)

    assert (curves(), listed("parent")[1:]) == ([[1, 1, 1, 1], [2, 2, 2], [3]], [("a",)] * 2)


def test_a_branchs_requeue_that_never_learns_its_step_is_no_branch_from_step_0():
    go_on(begin(id="a"), 1, 3, "finished")
    go_on(begin(2, id="a", name="tuned"), 2, 3)
    go_on(begin(id="a", name="tuned", config={"other": 1}), 3, 0, "failed")

    assert listed("parent", "parent_step") == [(None, None), ("a", 2), (None, None)]


def test_a_loops_resume_from_a_step_that_only_an_undone_attempt_made_is_a_branch(recorder):
    go_on(begin(id="a"), 1, 5)
    go_on(begin(1, id="a"), 2, 2)
    go_on(begin(4, id="a"), 3, 5)
    go_on(begin(5, id="a", sinks=[recorder]), 4, 6)

    assert curves() == [[1, 2], [3, 4]]
    assert [point.mean for point in recorder.state.training_history["loss"]] == [1, 1, 1, 1, 3, 4]


def test_a_program_that_logs_now_and_then_stays_one_run_through_its_requeues():
    for steps in ((10, 20, 30, 40), (20,), (30,)):
        with eventbus.track("job", id="a", sinks=[]) as run:
            for step in steps:
                run.record({"loss": len(steps)}, step=step)

    assert listed("attempts", "step") == [(3, 30)]


def test_an_attempt_that_began_far_ahead_and_made_no_step_does_not_hide_the_next_resume():
    go_on(begin(id="a"), 1, 2)
    go_on(begin(9, id="a"), 2, 9)
    with eventbus.track("job", id="a", sinks=[]) as run:
        run.record({"loss": 3}, step=2)

    assert curves() == [[1, 3]]


def test_a_resume_that_fails_before_its_first_step_leaves_the_run_at_the_end_of_its_curves():
    go_on(begin(id="a"), 1, 6)
    go_on(begin(2, id="a"), 2, 2, "failed")

    assert listed("status", "step") == [("failed", len(curves()[0]))] == [("failed", 6)]


def test_a_best_says_since_when_it_is_known_at_every_later_resume_and_a_branch_says_nothing(recorder):
    def best_said(step, **options):
        go_on(evaluate(go_on(begin(step, sinks=[recorder], **options), 1, step + 1, None), loss=step), 1, step + 2)
        return phrases.best(recorder.state.best, recorder.state).partition("(")[2]

    assert (best_said(0, id="a"), best_said(2, id="a", name="tuned")) == ("", "")
    os.rename("runs/job-a", "runs/baseline")
    shutil.rmtree(next(Path("runs").glob("tuned-*")))
    assert (best_said(2, id="a"), best_said(4, id="a")) == ("since the resume at 2)",) * 2


@pytest.mark.parametrize("is_given", [True, False])
def test_ids_that_begin_alike_are_listed_so_that_commands_take_them(is_given, monkeypatch, capfd):
    ids = ["202612312100", "202612312130"]
    for loss, id in enumerate(ids):
        if not is_given:
            monkeypatch.setattr(uuid, "uuid4", partial(uuid.UUID, id.ljust(32, "0")))
        go_on(begin(id=id if is_given else None), loss, 1)

    assert main(["runs"]) == 0
    assert set(ids) < set(capfd.readouterr().out.split())
    assert [curves(id) for id in ids] == [[[0]], [[1]]]


def test_a_condition_takes_an_id_as_the_list_shows_it(capfd):
    wanted, _ = (go_on(begin(), 1, 1).start.id for _ in range(2))

    assert main(["runs", "--where", f"id={wanted[:6]}", "--format", "json"]) == 0
    assert [row["id"] for row in json.loads(capfd.readouterr().out)] == [wanted]


def test_a_branch_is_judged_by_its_own_values(recorder):
    first = saved_at_each_step(begin(id="a"), 1, 2)
    saved_at_each_step(begin(2, first, id="b", sinks=[recorder]), 4, 3)

    assert (listed("best", "min/loss"), recorder.state.best.value) == ([(1, 1), (3, 3)], 3)


@pytest.mark.parametrize(
    ("earlier", "expected", "cause"),
    [
        ([("interrupted", 3, 0.1), ("interrupted", 3, 0.2)], [[1, 1, 9], [2, 2, 2]], None),
        ([("finished", 2, 0.1), ("finished", 3, 0.1)], [[1, 1, 9], [2, 2, 2]], None),
        ([("finished", 3, 0.1)], [[1, 1, 1], [9]], "no unfinished run has"),
        ([("failed", 2, 0.1), ("stopped", 2, 0.1)], [[1, 1], [2, 2], [9]], "2 runs have"),
    ],
)
def test_with_no_id_the_name_and_settings_decide(earlier, expected, cause, warned):
    for loss, (status, end, rate) in enumerate(earlier, 1):
        go_on(begin(config={"lr": rate}), loss, end, status)
    go_on(begin(name="other", config={"lr": 0.1}), 0, 3)
    go_on(begin(2, config={"lr": 0.1}), 9, 3)

    assert [each for each in curves() if each != [0, 0, 0]] == expected
    assert [f"step 2 as a new run, because {cause} its" in text for text in warned()] == ([True] if cause else [])


@pytest.mark.parametrize("setting", ["resume_from", "ckpt_path", "resume_from_checkpoint", "start_step"])
def test_settings_that_name_the_checkpoint_or_come_later_do_not_count(setting):
    first = begin(config={"lr": 1, setting: None})
    first.update_config({"lr": 2, "found": 3})
    go_on(first, 1, 2)
    go_on(begin(2, config={"lr": 1, setting: "last.pt"}), 2, 3)

    assert curves() == [[1, 1, 2]]


@pytest.mark.parametrize("setting", ["swa_start_epoch", "ema.start_step", "lr_initial_step", "restore_best_weights"])
def test_a_hyperparameter_with_a_similar_name_counts(setting):
    go_on(begin(config={setting: 0}), 1, 3)
    go_on(begin(2, config={setting: 1}), 2, 3)

    assert curves() == [[1, 1, 1], [2]]


def test_with_no_id_a_run_that_failed_far_short_of_the_step_is_passed_over(warned):
    go_on(begin(), 1, 4)
    go_on(begin(), 2, 1, "failed")
    go_on(begin(4), 3, 5)

    assert (curves(), warned()) == ([[1, 1, 1, 1, 3], [2]], [])


def test_the_warning_holds_if_the_only_run_with_its_settings_was_passed_over(warned):
    go_on(begin(), 1, 1, "failed")
    go_on(begin(4), 2, 5)

    assert curves() == [[1], [2]]
    assert ["its name and settings and may have come that far" in text for text in warned()] == [True]


@pytest.mark.parametrize(("job", "command", "expected"), [("1", "b", 0), ("2", "b", 1), ("2", "a", 2), ("9", "b", 1)])
def test_the_schedulers_job_and_then_the_command_break_a_tie(job, command, expected, monkeypatch):
    def started(step, job, command):
        monkeypatch.setenv("SLURM_JOB_ID", job)
        monkeypatch.setattr(sys, "orig_argv", ["python", command])
        return go_on(begin(step), 1, step + 1).start

    earlier = [started(0, *each) for each in (("1", "a"), ("2", "b"), ("2", "a"))]

    assert started(1, job, command).id == earlier[expected].id


@pytest.mark.parametrize("by", ["id", "checkpoint", "settings", "first step"])
def test_a_live_run_is_only_branched_and_the_branch_can_be_resumed(by, recorder):
    alive = go_on(begin(id="a"), 1, 3, None)
    id = "a" if by in ("id", "first step") else None
    branch = begin(0 if by == "first step" else 2, alive if by == "checkpoint" else None, id=id)
    branch.record({"loss": 2, "val/loss": 2}, 3)
    go_on(branch, 2, 3)
    go_on(begin(3, id=branch.start.id, sinks=[recorder]), 3, 4)
    go_on(alive, 1, 4)

    assert (curves(), recorder.state.best.value) == ([[1, 1, 1, 1], [2, 3]], 2)
    assert listed("id", "parent", "parent_step") == [("a", None, None), (branch.start.run, "a", 2)]
    assert sorted(os.listdir("runs")) == sorted(["job-a", f"job-{branch.start.run}"])


@pytest.mark.parametrize("by", ["id", "checkpoint", "settings"])
def test_of_jobs_that_resume_one_run_at_once_one_continues_it_and_the_others_branch(by, warned):
    first, together = go_on(begin(id="a"), 9, 3), threading.Barrier(4)

    def resume(loss):
        together.wait(60)
        session = begin(2, first if by == "checkpoint" else None, id="a" if by == "id" else None)
        together.wait(60)
        go_on(session, loss, 3)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(resume, range(4)))

    assert listed("attempts", "parent", "parent_step") == [(2, None, None), *[(1, "a", 2)] * 3]
    assert sorted(loss for curve in curves() for loss in curve) == [0, 1, 2, 3, 9, 9]
    assert warned() == []


def killed_elsewhere(monkeypatch, clock):
    """It has made three steps on another host, and has no end."""
    with monkeypatch.context() as there, eventbus.Bus([], clock=clock) as bus:
        there.setattr(socket, "gethostname", lambda: "far")
        start = go_on(eventbus.Session(RunOptions(name="job", id="a", bus=bus, system=False)), 1, 3, None).start
        data = (path := Path("runs/job-a/attempt-1.jsonl")).read_bytes()
    path.write_bytes(data)
    os.utime(path, (clock(), clock()))
    return start.run, path


@pytest.mark.parametrize(
    ("silence", "then", "waits", "expected"),
    [
        (60, None, 0, [[1, 1, 2]]),
        (3, None, 5, [[1, 1, 2]]),
        (3, "interrupted", 2, [[1, 1, 2]]),
        (3, "heartbeat", 2, [[1, 1, 1], [2]]),
        (3, "finished", 2, [[1, 1, 1], [2]]),
    ],
)
def test_a_requeue_on_another_host_waits_for_one_heartbeat(silence, then, waits, expected, monkeypatch, clock):
    clock.now = 1_750_000_000.0
    run, path = killed_elsewhere(monkeypatch, clock)
    clock.advance(silence)
    began = clock()

    class Time:
        time = clock

        def sleep(seconds):
            clock.advance(1)
            if then is not None and clock() == began + 2:
                end = ev.RunEnd(run=run, time=clock(), step=3, status=then) if then != "heartbeat" else None
                with path.open("ab") as file:
                    file.write(heartbeat(run, clock()) if end is None else encode([end]))

    monkeypatch.setattr(opening, "time", Time)
    go_on(begin(2, id="a"), 2, 3)

    assert (clock() - began, curves()) == (waits, expected)


@pytest.mark.parametrize(
    ("step", "expected"), [(21, [[1, 1, 2]]), (11, [[1, 2]]), (10, [[1, 1, 1], [2]]), (None, [[1, 1, 1], [2]])]
)
def test_with_a_used_id_and_no_start_step_the_first_step_decides(step, expected, warned):
    for loss, steps in ((1, (10, 20, 30)), (2, [step])):
        with eventbus.track("job", id="a", sinks=[]) as run:
            for each in steps:
                run.record({"loss": loss}, each)

    assert (curves(), warned()) == (expected, [])
    assert [len(files(folder)) for folder in sorted(Path("runs").iterdir())] == ([2] if len(expected) == 1 else [1, 1])


def test_an_attempt_that_awaits_its_step_comes_after_those_that_ended_meanwhile():
    go_on(begin(id="a"), 1, 2)
    second = go_on(begin(2, id="a"), 2, 4, None)
    third = begin(id="a")
    second.finish("interrupted")
    third.record({"loss": 3}, 4)
    third.finish()

    assert (curves(), listed("status"), os.listdir("runs")) == ([[1, 1, 2, 3]], [("finished",)], ["job-a"])


@pytest.mark.parametrize("evaluations_first", [0, 1, 2])
@pytest.mark.parametrize("id", [None, "a"])
def test_a_resume_with_no_record_is_joined_by_whoever_reads_both_folders(id, evaluations_first, recorder, warned):
    first = saved_at_each_step(begin(id=id, folder="old"), 1, 5, 0.5)
    before = previews(evaluations_first, id=id, folder="new")
    saved_at_each_step(begin(2, first, after=before, id=id, folder="new", sinks=[recorder]), 3)

    assert (recorder.state.id, recorder.state.knows_past, recorder.state.best.value) == (first.start.id, False, 3)
    assert listed("id", "best", paths=["new"]) == [(first.start.id, 3)]
    assert listed("id", "best", paths=["new", "old"]) == [(first.start.id, 1)]
    assert (curves("old", "new"), warned()) == ([[1, 5, 3]], [])


@pytest.mark.parametrize("by", ["id", "checkpoint", "settings"])
def test_evaluations_before_the_checkpoint_is_loaded_go_with_the_resume(by):
    id = "a" if by == "id" else None
    first = go_on(begin(id=id), 1, 2)
    go_on(begin(2, first if by == "checkpoint" else None, after=previews(2, id=id), id=id), 2, 3)

    assert (curves(), listed("attempts")) == ([[1, 1, 2]], [(4,)])


def test_a_fresh_start_takes_no_parent_from_the_branch_that_its_evaluation_first_joined():
    go_on(begin(2, go_on(begin(id="a"), 1, 2), id="b"), 2, 2)
    go_on(begin(after=previews(1, id="b"), id="b"), 3, 0, "failed")

    assert listed("parent") == [(None,), ("a",), (None,)]


@pytest.mark.parametrize("how", ["trainer", "start_step", "no start_step", "record"])
def test_an_attempt_that_only_evaluates_changes_neither_the_status_nor_the_best(how):
    first = saved_at_each_step(begin(id="a"), 5, 3, 4)
    go_on(begin(id="a"), 0, 0, "failed")  # a requeue that never learnt its step
    look = begin(2, first, task="evaluate") if how == "trainer" else begin(2 if how == "start_step" else 0, id="a")
    look.record({"val/loss": 1, "test/f1": 7}, 0 if how == "no start_step" else 2)
    look.finish()

    assert listed("status", "step", "best", "last/test/f1") == [("failed", 3, 3, 7)]
    assert curves() == [[5, 3, 4]]


def test_steps_are_superseded_only_once_the_resume_has_made_one():
    go_on(begin(id="a"), 1, 3)
    resumed = go_on(begin(1, id="a"), 2, 1, None)
    assert curves() == [[1, 1, 1]]
    go_on(resumed, 2, 2)

    assert curves() == [[1, 2]]
    rows = eventbus.read_metrics("runs", superseded=True)
    assert [(row["step"], row["loss"]) for row in rows if row["superseded"]] == [(2, 1), (3, 1)]


def test_a_resume_knows_the_whole_runs_best_and_time_but_not_the_night(clock, capfd):
    for start, loss in ((0, 0.25), (10, 0.5)):
        with eventbus.Bus("terminal", clock=clock) as bus, eventbus.track("job", bus=bus, start_step=start) as run:
            for _ in range(10):
                clock.advance(1)
                run.step(loss=1)
            run.evaluated("val", loss=loss)
        clock.advance(8 * 3600)
    live = capfd.readouterr().out
    assert main(["replay", "runs"]) == 0

    for told in (live, capfd.readouterr().out):
        assert "finished at step 20 after 20.0s" in told
        assert told.rpartition("  best ")[2].splitlines()[0].strip() == "val/loss 0.2500 at step 10"
    assert listed("seconds", "best") == [(20, 0.25)]


# How much a resume reads


@needs_counters
@pytest.mark.parametrize("step", [60_000, 30_001])
def test_a_resume_reads_little_of_a_long_run(step, recorder):
    session = begin(id="a", monitor="loss")
    for each in range(1, 60_001):
        session.advance({"loss": 1 / each})
        if not each % 1000:  # as if the steps took time
            session.bus.flush()
    session.finish("interrupted")

    read = bytes_read_by(lambda: begin(step, id="a", monitor="loss", sinks=[recorder]).finish())

    assert recorder.state.best[1:3] == (1 / step, step)
    assert read < 10**6 < os.path.getsize("runs/job-a/attempt-1.jsonl") / 5


@needs_counters
@pytest.mark.parametrize("by", ["nothing", "id", "checkpoint", "settings"])
def test_a_start_reads_nothing_of_other_runs(by):
    def start(folder, others):
        first = go_on(begin(folder=folder, config={"lr": 1}), 1, 2)
        other = go_on(begin(folder=folder, id="b", config={"lr": 2 if by == "settings" else 1}), 1, 2)
        for number in range(others):
            shutil.copytree(f"{folder}/job-{other.start.id}", f"{folder}/job-copy{number}")
        place = {"id": first.start.id if by == "id" else None, "folder": folder, "config": {"lr": 1}}
        step, saver = 0 if by == "nothing" else 2, first if by == "checkpoint" else None
        return bytes_read_by(lambda: begin(step, saver, **place).finish())

    assert start("few", 0) + 20_000 > start("many", 100)
    assert listed("attempts", paths=["many"])[0] == (1 if by == "nothing" else 2,)


@pytest.mark.parametrize("has_start_step", [True, False])
def test_a_resume_reads_the_events_of_no_attempt_but_the_one_that_it_goes_on_from(has_start_step, recorder):
    for step in range(4):
        if step == 3:
            spoil_the_middle("runs/job-a/attempt-1.jsonl")
            spoil_the_middle("runs/job-a/attempt-2.jsonl")
        session = begin(10 * step if has_start_step else 0, id="a", monitor="loss", sinks=[recorder])
        session.record({"loss": 7 + step}, 10 * step + 1)
        go_on(session, 7 + step, 10 * step + 15)

    assert recorder.state.best[1:3] == (7, 1)


def spoil_the_middle(path):
    """Whoever reads these steps gets a wrong best. A summary still fits, since it knows a file by its ends."""
    data = Path(path).read_bytes()
    middle = data[300:-300].replace(b'"loss":7.0', b'"loss":0.0').replace(b'"loss":8.0', b'"loss":0.0')
    assert middle != data[300:-300]
    Path(path).write_bytes(data[:300] + middle + data[-300:])


def resumed_often(folder, count):
    """Each attempt repeats its predecessor's last step. They have no summaries, which is the most to read."""
    Path(folder, "job-a").mkdir(parents=True)
    for number in range(1, count + 1):
        place = {"run": f"attempt{number}", "time": 1e9 + number}
        decided = {"name": "job", "id": "a", "first_attempt": "attempt1", "number": number}
        events = [
            ev.RunStart(**place, **decided, step=number - 1, monitor="loss"),
            *(ev.Step(**place, step=number + n, metrics={"loss": 0 if n else number}) for n in (0, 1)),
            ev.RunEnd(**place, step=number + 1, status="interrupted"),
        ]
        Path(folder, f"job-a/attempt-{number}.jsonl").write_bytes(encode(events))


@needs_counters
@pytest.mark.parametrize("work", ["resume", "list", "export", "replay"])
def test_three_times_the_resumes_take_three_times_the_reading(work):
    def read_of(count):
        resumed_often(folder := f"runs-{count}", count)
        does = {
            "resume": lambda: go_on(
                begin(count, id="a", folder=folder, monitor="loss", sinks=[recorder]), 999, count + 1
            ),
            "list": lambda: eventbus.read_runs(folder),
            "export": lambda: main(["export", folder, "-o", "out.csv"]),
            "replay": lambda: main(["replay", folder, "--sinks", "terminal:told.log"]),
        }
        return bytes_read_by(does[work])

    recorder = Recorder()
    read_of(1)  # for the imports

    assert read_of(300) < 5 * read_of(100)  # it would be 9 if each attempt read all those before it
    assert curves("runs-300") == [[*range(1, 301), 999 if work == "resume" else 0]]
    assert work != "resume" or recorder.state.best[1:3] == (1, 1)


# What is recorded about a run


def test_labels_and_origin_are_recorded_without_secrets():
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    source = "import eventbus; eventbus.track(sinks='jsonl:run.jsonl', group='g', tags=['a', 'b'], show='f1').finish()"
    Path("tracked").write_text("1")
    for command in (["init", "-q"], ["add", "tracked"], ["commit", "-qm", "first"]):
        subprocess.run([*git, *command], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    for content in "12":
        Path("tracked").write_text(content)
        run_script(source, "--lr", "3", "--hub-token", "two words", env={"SLURM_JOB_ID": "42"})

    clean, dirty = of_kind(eventbus.read_events("run.jsonl"), "run_start")
    assert (clean.group, clean.tags, clean.show, clean.id) == ("g", ("a", "b"), ("f1",), clean.run)
    assert clean.origin.command == (sys.executable, "script.py", "--lr", "3", "--hub-token", "***")
    assert (clean.origin.folder, clean.origin.job_id, clean.origin.git_commit) == (os.getcwd(), "42", commit)
    assert (clean.origin.git_dirty, dirty.origin.git_dirty) == (False, True)
    assert clean.origin.versions["eventbus"] == eventbus.__version__


def test_a_git_that_hangs_is_given_up(monkeypatch, bus, recorder):
    Path(".git").mkdir()
    Path("git").write_text("#!/bin/sh\nexec sleep 600\n")
    Path("git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.getcwd()}:{os.environ['PATH']}")
    monkeypatch.delattr(sys.modules["__main__"], "__file__", raising=False)
    eventbus.track(bus=bus).finish()

    assert wait_until(lambda: recorder.state.end)
    assert (recorder.state.start.origin.git_commit, recorder.state.start.origin.git_dirty) == (None, None)


def test_a_file_that_is_named_like_a_runs_folder_is_left_alone():
    Path("runs").mkdir()
    Path("runs/slurm-1234").write_text("a log\n")
    train(1, 0, 2, id="1234", sinks=[])

    assert in_file("runs") == {"job": [1, 1]}


@pytest.mark.parametrize(
    ("first_status", "lr", "listed"),
    [
        ("finished", 1, [("finished", 5, 1), ("failed", 0, 1)]),
        ("interrupted", 2, [("interrupted", 5, 1), ("failed", 0, 2)]),
        ("interrupted", 1, [("failed", 5, 1)]),
    ],
)
def test_a_start_that_dies_before_its_first_step_takes_over_only_its_own_unfinished_run(first_status, lr, listed):
    train(1, 0, 5, id="a", status=first_status, config={"lr": 1}, sinks=[])
    train(2, 0, 0, id="a", status="failed", config={"lr": lr}, sinks=[])

    assert [(run["status"], run["step"], run["config/lr"]) for run in eventbus.read_runs()] == listed


def test_a_program_that_only_logs_under_a_used_id_soon_starts_afresh(recorder):
    train(1, 0, 5, id="a", sinks=[])
    with eventbus.track("job", id="a", sinks=[recorder]) as run:
        for _ in range(100):
            run.log(loss=2)
        run.bus.flush()
        assert not recorder.state.start.awaits_step

    assert in_file("runs") == {"job": [1] * 5, "job (2)": [2] * 100}


def test_a_full_disk_at_the_step_that_decides_loses_nothing(monkeypatch):
    failures, replace_file = [OSError(errno.ENOSPC, "full")], attempt_file.replace_file

    def fails_once(*arguments):
        if failures:
            raise failures.pop()
        replace_file(*arguments)

    train(1, 0, 5, id="a", sinks=[])
    with eventbus.track("job", id="a", sinks=[]) as run:
        run.log(loss=2)
        run.bus.flush()
        monkeypatch.setattr(attempt_file, "replace_file", fails_once)
        run.step(loss=3)

    assert (in_file("runs"), failures) == ({"job": [1] * 5, "job (2)": [2, 3]}, [])
    assert len(list(Path("runs").glob("*/*.jsonl"))) == 2


def test_runs_that_share_an_id_are_told_apart_by_their_settings():
    for fold in (1, 2):
        train(fold, 0, 3, id="job", status="interrupted", config={"fold": fold}, sinks=[])
    train(3, 2, 4, id="job", config={"fold": 1}, sinks=[])

    assert list(in_file("runs").values()) == [[1, 1, 3, 3], [2, 2, 2]]


def test_a_base_model_that_is_called_a_checkpoint_tells_runs_apart():
    train(1, 0, 3, status="interrupted", config={"checkpoint": "bert"}, sinks=[])
    train(2, 2, 4, config={"checkpoint": "roberta"}, sinks=[])

    assert list(in_file("runs").values()) == [[1, 1, 1], [2, 2]]


@pytest.mark.parametrize(("total", "status"), [(None, "failed"), (3, "finished")])
def test_no_steps_from_the_last_one_finish_a_run_only_if_that_was_its_length(total, status):
    train(1, 0, 3, id="a", status="failed", total_steps=total, sinks=[])
    train(1, 3, 3, id="a", total_steps=total, sinks=[])

    assert [run["status"] for run in eventbus.read_runs()] == [status]


def test_a_checkpoint_is_judged_by_the_result_that_it_was_saved_with():
    for start, results in ((0, {2: 0.5}), (2, {2: 0.56, 3: 0.55})):
        with eventbus.track("job", id="a", start_step=start, sinks=[]) as run:
            for step, loss in results.items():
                run.record({"val/loss": loss}, step=step)
                if step > start:
                    run.checkpoint_saved(saved(f"{step}.pt"))

    assert [(run["best"], run["best_checkpoint"]) for run in eventbus.read_runs()] == [(0.5, "2.pt")]


def test_a_resume_that_missed_a_moved_part_does_not_spoil_the_listing():
    with eventbus.track("job", id="a", sinks=[]) as run:
        run.record({"val/loss": 1}, step=1)
        run.bus.flush()
        Path("runs/job-a").rename("runs/kept")
        run.record({"val/loss": 2}, step=2)
    with eventbus.track("job", id="a", start_step=2, sinks=[]) as run:
        run.record({"val/loss": 3}, step=3)

    assert [(run["best"], run["step"]) for run in eventbus.read_runs()] == [(1, 3)]


def test_the_commands_find_a_run_that_went_to_the_data_folder():
    Path("runs").write_text("")
    train(1, 0, 2, sinks=[])

    assert [run["step"] for run in eventbus.read_runs()] == [2]


def test_an_id_like_a_files_name_and_a_metric_like_a_column_are_both_exported(capfd):
    with eventbus.track("job", id="wiki.jsonl", sinks=[]) as run:
        run.step(id=7)

    assert main(["export", "wiki.jsonl", "--config", "--format", "jsonl"]) == 0
    assert json.loads(capfd.readouterr().out).items() >= {"id": "wiki.jsonl", "train/id": 7}.items()


def test_skipped_epochs_with_no_start_step_get_a_warning(warned):
    with eventbus.track(sinks=[]) as run:
        assert list(run.epochs(3, start=2)) == [2]

    assert ["start_step=" in text for text in warned()] == [True]


def test_watch_reports_every_job_of_a_sweep_that_has_one_name(capfd):
    for lr, status in ((1, "failed"), (2, None), (3, None)):
        train(lr, 0, lr, status=status, config={"lr": lr}, sinks=[])

    assert main(["watch"]) == 1
    assert re.findall(r"job (\w+) at step (\d)", capfd.readouterr().out) == [
        ("failed", "1"),
        ("finished", "2"),
        ("finished", "3"),
    ]
