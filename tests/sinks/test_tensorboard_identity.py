"""A run has one TensorBoard folder, whatever its attempts do, and leaves all other files alone."""

import multiprocessing
import os
import re
import shutil
from pathlib import Path

import pytest
from support import ROOT, board_scalars, copy_of_released, load_board, run_script

import eventbus
from eventbus import events as ev
from eventbus._cli.main import main

BOARD = "tensorboard:board"
KERAS = {BOARD: {"layout": "keras"}}


def train(loss, start, end, name="job", status="failed", sinks=BOARD, **options):
    run = eventbus.track(name, sinks=sinks, start_step=start, **options)
    for _ in range(start, end):
        run.step(loss=loss)
    run.finish(status)
    return run


def session(sinks=BOARD, id=None, **start):
    return eventbus.Session(eventbus.extending.RunOptions(name="job", sinks=sinks, id=id), **start)


def evaluate(session, loss):
    session.emit(ev.EvalEnd, split="val", metrics={"loss": loss})
    session.bus.flush()


def boards(root="board", tag="train/loss"):
    """A tag's values in every folder that has event files."""
    folders = sorted({path.parent for path in Path(root).rglob("*tfevents*")})
    return {str(each.relative_to(root)): [value for _, value in board_scalars(each).get(tag, [])] for each in folders}


def contents(root="board"):
    return {path: path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


def texts(tag):
    return [(each.step, each.tensor_proto.string_val[0].decode()) for each in load_board("board").Tensors(tag)]


def bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])


def test_an_id_leads_back_to_its_run_whatever_came_between():
    first = train(1, 0, 3)
    train(2, 0, 4)
    other = contents("board/run-2")
    train(3, 2, 4, id=first.id)

    assert boards() == {".": [1, 1, 3, 3], "run-2": [2] * 4}
    assert contents("board/run-2") == other


def test_a_resume_with_no_id_goes_to_the_run_with_its_settings():
    for loss, start, lr in ((1, 0, 1), (2, 0, 2), (3, 2, 1), (4, 1, 2), (5, 2, 3)):
        train(loss, start, 3, config={"lr": lr})

    assert boards() == {".": [1, 1, 3], "run-2": [2, 4, 4], "run-3": [5]}


@pytest.mark.parametrize(
    "second", [{"id": "b", "start": 1}, {"id": "a", "start": 1, "name": "other"}, {"id": "a", "start": 0}]
)
def test_a_new_id_another_name_and_steps_from_zero_each_hide_nothing(second):
    train(1, 0, 3, id="a")
    train(2, end=2, **second)

    assert boards() == {".": [1] * 3, "run-2": [2] * (2 - second["start"])}


@pytest.mark.parametrize("folder", ["runs", False])
def test_a_job_that_started_over_with_its_id_is_the_one_that_is_resumed(folder):
    for loss, start, end in ((1, 0, 2), (2, 0, 3), (3, 2, 4), (4, 3, 5)):
        train(loss, start, end, id="a", folder=folder)

    assert boards() == {".": [1, 1], "run-2": [2, 2, 3, 4, 4]}


@pytest.mark.parametrize("looks_first", [False, True])
def test_attempts_in_a_new_container_find_the_run_that_has_lost_its_record(looks_first):
    train(1, 0, 4, id="a")
    shutil.rmtree("runs")
    if looks_first:
        evaluate(look := session(id="a", start_step=2), 9)
        look.finish("failed")
    train(2, 2, 4, id="a")
    train(3, 3, 5, id="a")

    assert boards() == {".": [1, 1, 2, 3, 3], **({"evaluation-at-2": []} if looks_first else {})}


def test_a_branch_has_a_folder_of_its_own_and_its_parent_stays_whole():
    parent = session()
    for _ in range(4):
        parent.advance({"loss": 1})
    parent.finish()
    for loss in (2, 3):
        branch = session(start_step=2, follows=[parent.lineage])
        branch.advance({"loss": loss})
        branch.finish()

    assert boards() == {".": [1] * 4, "run-2": [2], "run-3": [3]}


def test_an_attempt_that_awaits_its_step_erases_nothing_with_what_it_reported_before():
    run = eventbus.track("job", sinks=BOARD, id="a")
    run.step(loss=1)
    run.alert("first")
    run.step(loss=1)
    run.step(loss=1)
    run.finish("failed")
    with eventbus.track("job", sinks=BOARD, id="a") as run:
        run.log(loss=9)
        run.alert("second")
        run.bus.flush()
        run.record({"loss": 2}, step=3)

    assert boards() == {".": [1, 1, 2], "evaluation-at-0": [9]}
    assert [step for step, _ in texts("alerts")] == [1, 2]


@pytest.mark.parametrize("task", ["train", "evaluate"])
def test_a_later_look_at_an_earlier_checkpoint_goes_beside_the_run_at_once(task):
    train(1, 0, 4, id="a")
    before = contents()
    for step, loss in ((2, 5), (2, 6), (0, 7)):
        evaluate(look := session(id="a", start_step=step, task=task), loss)
        assert step == 0 or [loss] in boards(tag="val/loss").values()
        look.finish()

    assert boards(tag="val/loss") == {".": [], "evaluation-at-0": [7], "evaluation-at-2": [5], "evaluation-at-2-2": [6]}
    assert {path: data for path, data in contents().items() if path.parent == Path("board")} == before


def test_a_look_at_the_last_checkpoint_joins_the_curves():
    train(1, 0, 4, id="a", status="finished")
    evaluate(look := session(id="a", start_step=4, task="evaluate"), 5)
    look.finish()

    assert (boards(), boards(tag="val/loss")) == ({".": [1] * 4}, {".": [5]})


@pytest.mark.parametrize(
    ("sinks", "tag", "expected"),
    [(BOARD, "val/loss", {".": [5, 6]}), (KERAS, "loss", {".": [], "train": [1, 1, 2], "val": [5, 6]})],
)
def test_an_evaluation_before_the_first_step_of_a_resume_ends_up_on_the_runs_curve(sinks, tag, expected):
    train(1, 0, 4, id="a", sinks=sinks)
    evaluate(resume := session(sinks, id="a", start_step=2), 5)
    resume.advance({"loss": 2})
    resume.bus.flush()
    evaluate(resume, 6)
    resume.finish()

    assert boards(tag=tag) == expected
    assert not list(Path("board").glob("evaluation-*"))


def test_an_evaluation_before_the_checkpoint_is_loaded_leaves_no_run_of_its_own():
    first = session()
    first.advance({"loss": 1})
    first.finish("failed")
    evaluate(preview := session(task="evaluate"), 5)
    preview.finish()
    resume = session(start_step=1, follows=[preview.lineage, first.lineage])
    resume.advance({"loss": 2})
    resume.finish()
    live = boards(), boards(tag="val/loss")
    assert main(["replay", "runs", "--sinks", BOARD]) == 0

    expected = {".": [1, 2], "evaluation-at-0": []}, {".": [], "evaluation-at-0": [5]}
    assert live == (boards(), boards(tag="val/loss")) == expected


def test_a_resume_that_dies_while_starting_supersedes_nothing():
    train(1, 0, 4, id="a", status="interrupted")
    train(2, 2, 2, id="a")

    assert boards() == {".": [1] * 4}
    assert [(step, re.search("interrupted|failed", text)[0]) for step, text in texts("status")] == [
        (4, "interrupted"),
        (5, "failed"),
    ]


def test_an_event_after_the_end_costs_no_points():
    end = ev.RunEnd(step=1, status="finished")
    with eventbus.Bus(BOARD, strict=True) as bus:
        for event in (ev.RunStart(), ev.Step(step=1, metrics={"loss": 1}), end, ev.Alert(text="late")):
            bus.emit(event)
            bus.flush()

    assert boards() == {".": [1]}
    assert "late" in texts("alerts")[0][1]


def test_a_resume_that_is_killed_right_after_a_checkpoint_has_its_points():
    train(1, 0, 3, id="a")
    run_script("""
        import os, eventbus
        run = eventbus.track("job", sinks="tensorboard:board", id="a", start_step=2)
        run.step(loss=2)
        run.checkpoint_saved("last")
        os.kill(os.getpid(), 9)
    """)

    assert boards() == {".": [1, 1, 2]}


def test_the_default_target_is_in_the_folder_of_the_records(monkeypatch):
    train(1, 0, 1, sinks="tensorboard", folder="given")
    monkeypatch.setenv("EVENTBUS_DIR", "inherited")
    train(2, 0, 1, sinks="tensorboard")

    assert (boards("given"), boards("inherited")) == ({"job": [1]}, {"job": [2]})


@pytest.mark.parametrize("sinks", [BOARD, KERAS])
def test_another_programs_files_are_neither_joined_nor_changed(sinks):
    from tensorboardX import SummaryWriter

    def write_theirs(folder):
        with SummaryWriter(folder) as writer:
            for step in range(1, 6):
                writer.add_scalar("theirs", step, step)

    write_theirs("board" if sinks == BOARD else "board/train")
    train(1, 0, 4, id="a", sinks=sinks)
    ours = contents("board/run-2")
    write_theirs("board/run-2")
    theirs = {path: data for path, data in contents().items() if path not in ours}
    train(2, 2, 4, id="a", sinks=sinks)

    assert len(theirs) == 2
    assert theirs.items() <= contents().items()
    assert not ours.items() <= contents().items()


@pytest.mark.parametrize("release", ["first", "ee16364"])
def test_a_folder_of_an_earlier_release_stays_whole(release):
    if release == "first":
        shutil.copytree(ROOT / "tests/data/board-1", "board")
    else:
        copy_of_released("board")
    before, curves = contents(), boards()
    train(7, 2, 3, "digits", id="a")

    assert boards() == {**curves, "run-3": [7]}
    assert before.items() <= contents().items()


def test_a_run_whose_folder_was_removed_does_not_join_the_one_that_has_it_now():
    with eventbus.Bus(BOARD) as bus:
        train(1, 0, 2, id="a", sinks=None, bus=bus)
        bus.flush()
        shutil.rmtree("board")
        train(2, 0, 3, id="b")
        train(3, 2, 3, id="a", sinks=None, bus=bus)

    assert boards() == {".": [2] * 3, "run-2": [3]}


@pytest.mark.parametrize(("first", "later"), [(BOARD, BOARD), (KERAS, KERAS), ([], []), ([], BOARD)])
def test_replaying_into_one_target_again_doubles_nothing(first, later):
    train(1, 0, 4, id="a", sinks=first)
    train(3, 2, 5, id="a", sinks=later)
    train(2, 0, 2, id="b", sinks=first)
    evaluate(look := session(later, id="a", start_step=3, task="evaluate"), 5)
    look.finish()

    for _ in range(2):
        assert main(["replay", "runs", "--sinks", BOARD]) == 0
        assert boards() == {".": [1, 1, 3, 3, 3], "run-2": [2, 2], "evaluation-at-3": []}
        assert board_scalars("board/evaluation-at-3") == {"val/loss": [(3, 5)]}


def test_replaying_only_an_earlier_attempt_keeps_the_later_one():
    train(1, 0, 2, id="a", folder="one")
    train(2, 2, 4, id="a", folder="two")
    assert main(["replay", "one", "--sinks", BOARD]) == 0

    assert boards() == {".": [1, 1, 2, 2]}


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="it counts the bytes that Linux says were read")
def test_a_resume_near_the_end_of_a_long_run_reads_little():
    train(1, 0, 100_000, id="a", folder=False)
    assert sum(map(len, contents().values())) > 4e6
    before = bytes_read()
    train(2, 99_990, 99_991, id="a", folder=False)

    assert bytes_read() - before < 500_000


NAMES = ["a b", "a_b", "a/b", "x" * 300, "x" * 300 + "y", *["job"] * 10]


def start_together(folder, number, barrier):
    os.chdir(folder)
    barrier.wait()
    train(number, 0, 1, NAMES[number], sinks="tensorboard", id=None if NAMES[number] == "job" else "a")


def test_no_two_names_or_jobs_share_a_folder_even_if_they_start_together():
    processes = multiprocessing.get_context("forkserver")
    barrier = processes.Barrier(len(NAMES))
    jobs = [processes.Process(target=start_together, args=(os.getcwd(), n, barrier)) for n in range(len(NAMES))]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()

    assert sorted(boards("runs").values()) == [[number] for number in range(len(NAMES))]
    assert set(boards("runs/job")) == {".", *(f"run-{number}" for number in range(2, 11))}
