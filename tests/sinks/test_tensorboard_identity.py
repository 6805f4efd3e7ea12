"""TensorBoard and the event file agree on which run an attempt belongs to."""

import multiprocessing
import os
import subprocess
import time
from pathlib import Path

import pytest
from attempts import SINKS, in_board, in_file, released, train
from support import ROOT, copy_of_released, of_kind, run_script

import eventbus
from eventbus._cli.main import main
from eventbus._record.writing import encode, heartbeat


def test_an_id_leads_back_to_its_run_whatever_came_between(monkeypatch, warned):
    first = train(1, 0, 3)
    train(2, 0, 4)
    monkeypatch.setenv("EVENTBUS_ID", first.id)
    assert train(3, 2, 4).id == first.id

    assert list(in_file().values()) == in_board() == [[1, 1, 3, 3], [2] * 4]
    assert warned() == []


@pytest.mark.parametrize(
    "second", [{"id": "b", "start": 1}, {"id": "a", "start": 1, "name": "other"}, {"id": "a", "start": 0}]
)
def test_a_new_id_another_name_and_steps_from_zero_each_hide_nothing(second):
    train(1, 0, 3, id="a")
    train(2, end=2, **second)

    assert list(in_file().values()) == in_board() == [[1] * 3, [2] * (2 - second["start"])]


@pytest.mark.parametrize("start", [0, 2])
def test_a_later_look_at_a_checkpoint_neither_splits_the_run_nor_makes_it_look_finished(start):
    train(1, 0, 4, id="a", status="failed")
    with eventbus.track("job", sinks=SINKS, id="a", start_step=start) as run:
        run.evaluated("test", loss=5)

    assert list(in_file().values()) == in_board() == [[1] * 4]
    assert main(["watch", "run.jsonl", "--sinks", "terminal:told.log"]) == 1


def test_with_no_id_the_scheduler_job_comes_before_the_configuration(monkeypatch, warned):
    for job, lr in (("7", 1), ("8", 2)):
        monkeypatch.setenv("SLURM_JOB_ID", job)
        train(lr, 0, 2, config={"lr": lr})
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    train(3, 2, 3, config={"lr": 2})

    assert (list(in_file().values()), in_board(), warned()) == ([[1, 1, 3], [2, 2]], [[1, 1, 3], [2, 2]], [])


def test_settings_added_before_the_first_step_tell_runs_apart(recorder):
    for lr, start in ((1, 0), (2, 0), (1, 1)):
        with eventbus.track("job", sinks=[*SINKS, recorder], start_step=start, config={"seed": 0}) as run:
            run.bus.flush()
            run.update_config({"lr": lr, "api_key": "k"})
            run.step(loss=lr)

    assert list(in_file().values()) == in_board() == [[1, 1], [2]]
    assert recorder.state.config == {"seed": 0, "lr": 1, "api_key": "***"}


def test_a_guess_between_runs_warns_once_and_prefers_one_that_had_more_to_do(warned):
    train(1, 0, 3, status="interrupted")
    train(2, 0, 4)
    train(3, 2, 4)

    assert ["pass id=" in text for text in warned()] == [True]
    assert list(in_file().values()) == in_board() == [[1, 1, 3, 3], [2] * 4]


def test_in_a_file_of_the_first_release_a_resume_of_a_live_run_is_a_fork():
    parent = released("a", 0, 4, 100, status=None)
    Path("run.jsonl").write_bytes(
        encode([*parent[:3], *released("b", 1, 2, 102.5)]) + heartbeat("a", 103) + encode(parent[3:])
    )

    assert main(["replay", "run.jsonl", "--sinks", "tensorboard:board"]) == 0
    assert list(in_file().values()) == in_board() == [[1] * 4, [2] * 2]


def test_a_folder_of_the_first_release_is_continued():
    subprocess.run(["cp", "-r", ROOT / "tests/data/board-1", "board"], check=True)
    train(3, 2, 4, config={"lr": 0.1}, sinks="tensorboard:board")

    assert in_board() == [[1, 1, 3, 3], [2] * 3]


def test_each_run_in_a_folder_that_ee16364_wrote_is_continued():
    copy_of_released("board")
    for loss, run in ((7, "a"), (8, "b")):
        train(loss, 6, 7, "digits", sinks="tensorboard:board", id=run)

    first, second = in_board()
    assert first == pytest.approx([1 + 1 / 1, 1 + 1 / 2, *(3 + 1 / step for step in range(3, 7)), 7])
    assert second == pytest.approx([*(2 + 1 / step for step in range(1, 7)), 8])


NAMES = ["a b", "a_b", "a/b", "x" * 300, "x" * 300 + "y", "模型一", "模型二", "😀", "🙂", "a_b.jsonl"]


def start_together(folder, name, barrier):
    os.chdir(folder)
    barrier.wait()
    train(NAMES.index(name), 0, 1, name, sinks=["jsonl", "tensorboard"])


def test_no_two_names_or_jobs_share_a_folder_even_if_they_start_together():
    processes = multiprocessing.get_context("forkserver")
    names = [*NAMES, *NAMES[:3]]
    barrier = processes.Barrier(len(names))
    jobs = [processes.Process(target=start_together, args=(os.getcwd(), name, barrier)) for name in names]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()

    files = [path for path in Path("runs").glob("*.jsonl") if path.is_file()]
    names_in_files = [{start.name for start in of_kind(eventbus.read_events(path), "run_start")} for path in files]
    assert sorted(map(list, names_in_files)) == [[name] for name in sorted(NAMES)]
    boards = sorted(in_board(folder) for folder in Path("runs").iterdir() if folder.is_dir())
    assert boards == [[[number]] * (2 if number < 3 else 1) for number in range(len(NAMES))]


def test_a_job_that_started_over_with_its_id_is_the_one_that_is_resumed():
    train(1, 0, 2, id="a", status="interrupted")
    train(2, 0, 3, id="a", status="interrupted")
    train(3, 2, 4, id="a")

    assert list(in_file().values()) == in_board() == [[1, 1], [2, 2, 3, 3]]


def test_fine_tunings_of_one_checkpoint_do_not_hide_each_other():
    for lr in (1, 2):
        train(lr, 20, 22, config={"lr": lr})

    assert list(in_file().values()) == in_board() == [[1, 1], [2, 2]]


def test_a_requeue_on_another_host_is_written_at_once():
    source = """
        import os, socket, sys, eventbus
        socket.gethostname = lambda: sys.argv[1]
        run = eventbus.track("job", sinks=["jsonl:each/", "tensorboard:board"], id="a", start_step=int(sys.argv[2]))
        run.step(loss=int(sys.argv[2]))
        run.checkpoint_saved("last")
        os.kill(os.getpid(), 9)
    """
    run_script(source, "node1", "0")
    (file,) = Path("each").iterdir()
    file.write_bytes(encode(each.model_copy(update={"time": each.time - 30}) for each in eventbus.read_events(file)))
    os.utime(next(Path("board").iterdir()), (time.time() - 30,) * 2)
    run_script(source, "node2", "1")

    assert [in_file(file)["job"]] == in_board() == [[0, 1]]
