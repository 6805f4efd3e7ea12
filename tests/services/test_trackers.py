import math
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from recorded import Job
from services import Mlflow, Receiver, wandb_runs
from support import run_script, script, wait_until

import eventbus
from eventbus import events as ev
from eventbus._cli.main import main
from eventbus._cli.play import replay
from eventbus._view.png import encode_png
from eventbus.extending import RunOptions
from eventbus.sinks._remote import points
from eventbus.sinks.mlflow.names import key_for


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    with Mlflow(tmp_path_factory.mktemp("mlflow")) as server:
        yield server


def patient(*sinks, **options):
    return eventbus.Bus(sinks, close_seconds=150, **options)


def crash_then_resume(bus, name, clock):
    labels = {"id": "seven", "group": "sweep", "tags": ["quick", "x" * 99], "system": False, "alerts": False}
    config = {"optimizer": {"lr": 0.1}, "text": "long " * 3000, **{f"n{n}": n for n in range(150)}}
    with pytest.raises(RuntimeError), eventbus.track(name, bus=bus, config=config, **labels) as run:  # noqa: PT012
        for step in range(1, 401):
            clock.advance(1)
            run.step({"train/loss": 1 / step, "acc@5": 5, "acc#5": 6})
        run.log({f"wide/{n}": n for n in range(1200)})
        run.evaluated("val", loss=math.nan, accuracy=0.5)
        run.image("digit@1", np.eye(8))
        raise RuntimeError("planted")
    yield "crashed"
    clock.advance(3600)
    with eventbus.track(name, bus=bus, start_step=400, config={"optimizer": {"lr": 0.2}}, **labels) as run:
        run.step({"train/loss": 0.0})
    yield "finished"


def test_mlflow_gets_every_point_and_the_true_end_and_a_resume_and_a_replay_add_no_run(mlflow, clock, warned):
    began = clock()
    with patient(f"mlflow:{mlflow.uri}", "jsonl:run.jsonl", clock=clock) as bus:
        attempts = crash_then_resume(bus, "resumed", clock)
        next(attempts)
        (run,) = wait_until(lambda: [each for each in mlflow.runs("resumed") if each["tags"].get("eventbus.error")])
        assert (run["status"], run["end_time"]) == ("FAILED", (began + 400) * 1000)
        assert "RuntimeError: planted" in run["tags"]["eventbus.error"]
        next(attempts)
    assert main(["replay", "run.jsonl", "--sinks", f"mlflow:{mlflow.uri}"]) == 0

    (run,) = mlflow.runs("resumed")
    assert (run["status"], run["tags"]["eventbus.error"], run["start_time"]) == ("FINISHED", "", began * 1000)
    assert mlflow.history(run, "train/loss") == [
        *((step, 1 / step, (began + step) * 1000) for step in range(1, 401)),
        (401, 0, (began + 4000) * 1000),
    ]
    assert sorted(value for name, value in run["metrics"].items() if name.startswith("train/acc")) == [5, 6]
    assert (len(run["metrics"]), run["metrics"]["val/loss"], run["metrics"]["train/wide/1199"]) == (1205, "NaN", 1199)
    assert (len(run["params"]), run["params"]["optimizer.lr"]) == (152, "0.1")
    assert [run["tags"][name] for name in ("changed.optimizer.lr", "group", "quick")] == ["0.2", "sweep", "true"]
    assert [bool(re.search(r"digit_at_1.*step.400", path)) for path in mlflow.images(run)] == [True]
    assert warned() == []


def test_mlflow_tells_runs_apart_as_every_other_view_does(mlflow):
    with patient({f"mlflow:{mlflow.uri}": {"experiment": "sweep"}}) as bus:
        for start, value, options in [(0, 1, {"id": "a"}), (0, 2, {"id": "a"}), (1, 2, {"id": "a"}), (0, 3, {})]:
            with eventbus.track("again", bus=bus, start_step=start, **options) as run:
                run.step(loss=value)
        died = eventbus.Session(RunOptions(name="again", bus=bus), start_step=0)
        died.advance({"loss": 4})
        died.finish("interrupted")
        options = RunOptions(name="again", bus=bus)
        eventbus.Session(options, task="evaluate", start_step=1, follows=[died.lineage]).finish()

    runs = mlflow.runs("again")
    assert [[point[:2] for point in mlflow.history(run, "train/loss")] for run in runs] == [
        [(1, 1)],
        [(1, 2), (2, 2)],
        [(1, 3)],
        [(1, 4)],
    ]
    assert [run["status"] for run in runs] == ["FINISHED"] * 3 + ["KILLED"]


def test_an_outage_is_one_warning_and_a_replay_fills_the_gap(mlflow, warned):
    with Receiver(forwards_to=mlflow.uri) as proxy:
        bus = eventbus.Bus([f"mlflow:http://{proxy.address}", "jsonl:run.jsonl"], close_seconds=2)
        with bus, eventbus.track("outage", bus=bus, system=False) as run:
            run.step(loss=1)
            wait_until(lambda: any(each["metrics"] for each in mlflow.runs("outage")))
            proxy.status = 503
            for step in range(2, 301):
                run.step(loss=step)
            wait_until(lambda: proxy.refused >= 2)
    (warning,) = warned()
    assert "`eventbus replay FILE --sinks mlflow` fills any gap" in warning
    assert [run["status"] for run in mlflow.runs("outage")] == ["RUNNING"]

    assert main(["replay", "run.jsonl", "--sinks", f"mlflow:{mlflow.uri}"]) == 0
    (run,) = mlflow.runs("outage")
    assert [point[:2] for point in mlflow.history(run, "train/loss")] == [(step, step) for step in range(1, 301)]
    assert run["status"] == "FINISHED"


def test_a_replay_that_is_refused_fails(capsys):
    eventbus.track(sinks="jsonl:run.jsonl").finish()
    with Receiver() as server:
        server.status = 403
        assert main(["replay", "run.jsonl", "--sinks", f"mlflow:http://{server.address}"]) == 2

    assert "MLflow did not get everything" in capsys.readouterr().err


def test_the_programs_own_runs_are_joined_and_not_ended(mlflow):
    result = run_script(f"""
        import eventbus, mlflow, wandb
        mlflow.set_tracking_uri({mlflow.uri!r})
        mlflow.start_run(run_name="theirs")
        wandb.init(config={{"lr": "theirs"}})
        with eventbus.Bus(["mlflow", "wandb"], close_seconds=150) as bus:
            with eventbus.track(bus=bus, config={{"lr": "ours", "seed": 1}}, system=False) as run:
                run.step(loss=2)
                run.step(loss=1)
        assert mlflow.get_run(mlflow.active_run().info.run_id).info.status == "RUNNING"
        wandb.log({{"later": 1}})
        with eventbus.track(sinks="wandb", system=False) as run:
            for step in range(99):
                run.step(loss=0)
        wandb.log({{"own_step": 50}}, step=0)
        wandb.log({{"own_step": 51}}, step=1)
        wandb.finish(7)
    """)

    assert (result.returncode, result.stderr.count("eventbus:")) == (0, 0), result.stderr
    (run,) = mlflow.runs("theirs")
    assert [point[:2] for point in mlflow.history(run, "train/loss")] == [(1, 2), (2, 1)]
    (run,) = wandb_runs()
    assert [row.get("train/loss") for row in run["history"][:3]] == [2, 1, None]
    assert [(row["step"], row["own_step"]) for row in run["history"] if "own_step" in row] == [(0, 50), (1, 51)]
    assert sum("train/loss" in row for row in run["history"]) == 101
    assert (run["exit_code"], run["config"]["seed"], run["config"].get("lr") != "ours") == (7, 1, True)


def test_a_killed_trainer_does_not_stay_running_and_imported_no_tracker(mlflow):
    command = script(f"""
        import os, sys, eventbus
        eventbus.track("killed", sinks=["mlflow:{mlflow.uri}", "wandb"]).step(loss=1)
        input()
        assert not {{"mlflow", "wandb"}} & set(sys.modules)
        os.kill(os.getpid(), 9)
    """)
    with subprocess.Popen(command, stdin=subprocess.PIPE) as trainer:
        wait_until(lambda: any(each["metrics"] for each in mlflow.runs("killed")))
        wait_until(lambda: list(Path("wandb").glob("offline-run-*")))
        trainer.communicate(b"\n")

    assert trainer.returncode == -9
    wait_until(lambda: mlflow.runs("killed")[0]["status"] == "KILLED")
    wait_until(lambda: [run for run in wandb_runs() if run["exit_code"] == 1])


def test_wandb_gets_every_point_and_the_true_end_and_a_resume_keeps_the_id(clock, warned):
    began = clock()
    with patient("wandb:digits", clock=clock) as bus:
        for _ in crash_then_resume(bus, "resumed", clock):
            time.sleep(1 - time.time() % 1)  # an offline run's folder is named after the second and the id

    first, second = wandb_runs()
    assert (first["id"], first["exit_code"], second["exit_code"]) == (second["id"], 1, 0)
    assert [first[name] for name in ("name", "project", "group")] == ["resumed", "digits", "sweep"]
    assert (list(map(len, first["tags"])), first["config"]["optimizer"]) == ([5, 64], {"lr": 0.1})
    rows = [row for run in (first, second) for row in run["history"] if "train/loss" in row]
    assert [(row["train/global_step"], row["train/loss"], row["_timestamp"]) for row in rows] == [
        *((step, 1 / step, began + step) for step in range(1, 401)),
        (401, 0, began + 4000),
    ]
    assert (rows[0]["train/acc@5"], rows[0]["train/acc#5"]) == (5, 6)
    assert len(list(first["folder"].rglob("*.png"))) == 1
    assert "RuntimeError: planted" in first["summary"]["eventbus/error"]
    assert warned() == []


def test_a_command_that_crashes_reaches_all_three_through_the_launcher(mlflow):
    script("import eventbus; eventbus.track().step(loss=1); 1 / 0", "launched.py")
    with Receiver() as receiver:
        sinks = [f"mlflow:{mlflow.uri}", "wandb", f"apprise:json://{receiver.address}"]
        result = subprocess.run([sys.executable, "-m", "eventbus", "run", "--sinks", *sinks, "--", "launched.py"])

    assert result.returncode == 1
    assert [(run["status"], run["metrics"]["train/loss"]) for run in mlflow.runs("launched")] == [("FAILED", 1)]
    assert [run["exit_code"] for run in wandb_runs()] == [1]
    assert [message["title"] for message in receiver.messages()] == ["launched failed"]


@given(st.lists(st.text("a/.@#_ \n:é", max_size=6) | st.text("ab", min_size=249, max_size=252), unique=True))
def test_any_names_are_valid_for_mlflow_and_stay_apart(names):
    keys = list(map(key_for, names))

    assert len(set(keys)) == len(names)
    for key in keys:
        assert re.fullmatch(r"[/\w.\- ]{1,250}", key)
        assert not re.search(r"^/|^\.\.|(^|/)\.{0,2}(/|$)", key)


def test_after_a_long_outage_the_newest_points_are_kept_and_the_gap_is_remembered(monkeypatch):
    monkeypatch.setattr(points, "MOST_BYTES", 5000)
    waiting = points.Points()
    waiting.add([ev.Step(step=1, metrics={"loss": 1})])
    batch, delivered = waiting.next_batch()
    waiting.forget(len(batch), delivered)
    waiting.add(ev.Step(step=step, metrics={"loss": 1}) for step in range(2, 101))

    batch, delivered = waiting.next_batch()
    assert ([point.step for point in batch], delivered, waiting.dropped) == ([97, 98, 99, 100], 1, 95)


def test_a_replay_outlasts_an_outage_and_an_image_that_cannot_be_stored(mlflow, warned):
    first = Job("old", "runs/1.jsonl", id="a").steps([1] * 3)
    first.add(ev.Image, name="x", png=encode_png(np.zeros((2, 2), "uint8"))[0], width=2, height=2).steps([1] * 1500)
    Job("old", "runs/2.jsonl", id="a", step=1503, began=first.time + 9).steps([2]).end()
    with Receiver(forwards_to=mlflow.uri) as proxy:
        proxy.status = lambda body: 503 if not proxy.refused else 200
        Path("file").touch()
        mlflow.ask("experiments/create", {"name": "no files", "artifact_location": os.path.abspath("file/x")})
        sink = {f"mlflow:http://{proxy.address}": {"experiment": "no files"}}
        assert replay([Path("runs")], sink) == replay([first.path], sink) == 0

    (run,) = mlflow.runs("old")
    assert (run["status"], len(mlflow.history(run, "train/loss"))) == ("FINISHED", 1504)
    assert ["cannot be reached" in warned()[0], "image could not be stored" in warned()[1]] == [True, True]
