"""Which run an attempt belongs to. test_simulation.py mixes these cases; here each stands alone."""

import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import FORMAT_1, ROOT, board_scalars, of_kind, run_script, wait_until

import eventbus
from eventbus import events as ev
from eventbus._cli.main import main
from eventbus._record.writing import encode, heartbeat

SINKS = ["jsonl:run.jsonl", "tensorboard:board"]


def train(loss, start, end, name="job", status=None, sinks=SINKS, **options):
    run = eventbus.track(name, sinks=sinks, start_step=start, **options)
    for _ in range(start, end):
        run.step(loss=loss)
    run.finish(status)
    return run


def in_file(path="run.jsonl"):
    found = {}
    for row in eventbus.read_metrics(path):
        found.setdefault(row["run"], []).extend([row["loss"]] if "loss" in row else [])
    return found


def in_board(root="board"):
    folders = [Path(root), *sorted(Path(root).glob("run-*"))]
    return [[value for _, value in board_scalars(folder)["train/loss"]] for folder in folders]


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


def test_a_resumed_process_knows_the_whole_runs_best_and_time_but_not_the_night(clock, capfd):
    for start, loss in ((0, 0.25), (10, 0.5)):
        with (
            eventbus.Bus(["terminal", "jsonl"], clock=clock) as bus,
            eventbus.track("job", bus=bus, start_step=start) as run,
        ):
            for _ in range(10):
                clock.advance(1)
                run.step(loss=1)
            run.evaluated("val", loss=loss)
        clock.advance(8 * 3600)
    live = capfd.readouterr().out
    assert main(["replay", "runs/job.jsonl"]) == 0

    for told in (live, capfd.readouterr().out):
        assert "finished at step 20 after 20.0s" in told
        assert told.rpartition("  best ")[2].splitlines()[0].strip() == "val/loss 0.2500 at step 10"
    assert [(run["seconds"], run["best"]) for run in eventbus.read_runs()] == [(20, 0.25)]


def released(run, start, steps, time, status="finished", **fields):
    """An attempt as the first release wrote it, on a host that we cannot see."""
    begin = ev.RunStart(run=run, name="job", step=start, time=time, host="far", pid=ord(run), **fields)
    middle = [
        ev.Step(run=run, step=start + n, time=time + n, metrics={"loss": ord(run) - 96}) for n in range(1, steps + 1)
    ]
    return [
        begin,
        *middle,
        *([ev.RunEnd(run=run, step=start + steps, time=time + steps, status=status)] if status else []),
    ]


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


@pytest.mark.parametrize(("crashed", "code"), [("a", 1), ("b", 1), ("c", 1), (None, 0)])
def test_a_crash_among_jobs_that_ran_side_by_side_is_watchs_exit_code(crashed, code, capfd):
    a, b, c = (released(run, 0, 1, time.time(), "failed" if run == crashed else "finished") for run in "abc")
    Path("run.jsonl").write_bytes(FORMAT_1.read_bytes() + encode([a[0], b[0], *a[1:], *b[1:], *c]))

    assert main(["watch", "run.jsonl"]) == code
    assert capfd.readouterr().out.count(" at step 1 after") == 3


def test_a_message_after_the_end_in_a_released_file_is_no_death(capfd):
    Path("run.jsonl").write_bytes(encode([*released("a", 0, 1, 100), ev.Message(run="a", text="late")]))

    assert main(["replay", "run.jsonl"]) == main(["watch", "run.jsonl"]) == 0
    assert "unknown" not in capfd.readouterr().out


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


def test_a_name_gives_the_same_file_in_any_locale():
    for variables in ({"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}, {"PYTHONUTF8": "1"}):
        run_script(r"import eventbus; eventbus.track('caf\xe9', sinks='jsonl').finish()", env=variables)

    assert os.listdir(b"runs") == ["café.jsonl".encode()]
    assert len(of_kind(eventbus.read_events(os.fsdecode("runs/café.jsonl".encode())), "run_end")) == 2


def test_a_target_that_ends_in_a_slash_gives_each_run_a_file():
    for loss, start, options in (
        (1, 0, {"id": "a"}),
        (2, 0, {"config": {"lr": 2}}),
        (3, 1, {"id": "a"}),
        (4, 1, {"config": {"lr": 2}}),
    ):
        train(loss, start, start + 1, sinks="jsonl:each/", **options)

    assert sorted(in_file(path)["job"] for path in Path("each").iterdir()) == [[1, 3], [2, 4]]
    assert Path("each/job-a.jsonl").exists()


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
