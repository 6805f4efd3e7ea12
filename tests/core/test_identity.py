"""Which run an attempt belongs to. test_simulation.py mixes these cases; here each stands alone."""

import os
import subprocess
import sys
from pathlib import Path

from attempts import in_file, train
from support import of_kind, run_script, wait_until

import eventbus
from eventbus._cli.main import main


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
