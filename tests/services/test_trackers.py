import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from companions import companions
from hypothesis import given
from hypothesis import strategies as st
from recorded import Job
from services import FakeWandb, Mlflow, Receiver, wandb_runs
from support import run_script, script, wait_until

import eventbus
from eventbus import events as ev
from eventbus._cli.main import main
from eventbus._cli.play import replay
from eventbus._companion import commands
from eventbus._view.png import encode_png
from eventbus.extending import RunOptions
from eventbus.sinks._remote.places import digest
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
        (run,) = wait_until(lambda: [each for each in mlflow.runs("resumed") if each["status"] != "RUNNING"])
        assert len(mlflow.history(run, "train/loss")) == 400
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


def test_mlflow_keeps_each_value_of_a_step_in_order_though_they_come_at_once(mlflow, clock):
    with patient(f"mlflow:{mlflow.uri}", clock=clock) as bus, eventbus.track("at once", bus=bus) as run:
        run.step(loss=2)
        run.log(loss=1)
        run.log(loss=1)

    (run,) = mlflow.runs("at once")
    assert sorted((time, value) for _, value, time in mlflow.history(run, "train/loss")) == [
        (clock() * 1000 + later, value) for later, value in enumerate((2, 1, 1))
    ]
    assert run["metrics"]["train/loss"] == 1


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


def steps_of(mlflow, run):
    return [point[0] for point in mlflow.history(run, "train/loss")]


def sent_steps(proxy):
    """As they were sent, since the server drops a point that it has."""
    bodies = [json.loads(body) for path, body in proxy.requests if path.endswith("log-batch")]
    return [int(each["step"]) for body in bodies for each in body.get("metrics", ()) if each["key"] == "train/loss"]


def move_between_folders(bus):
    """Two starts, a resume with no record, another start, a resume of the resume, and a look with no record."""
    for folder, start, loss in [("a", 0, 1), ("b", 0, 2), ("c", 1, 3), ("d", 0, 4), ("c", 2, 5)]:
        with eventbus.track("moved", bus=bus, id="x", folder=folder, start_step=start, system=False) as run:
            run.step(loss=loss)
            run.finish("interrupted" if loss == 4 else "finished")
    look = RunOptions(name="moved", id="x", bus=bus, folder="e")
    eventbus.Session(look, task="evaluate", start_step=1).finish()


def test_mlflow_keeps_a_restart_apart_and_joins_a_resume_that_has_no_record(mlflow):
    with patient(f"mlflow:{mlflow.uri}") as bus:
        move_between_folders(bus)

    runs = mlflow.runs("moved")
    assert [[point[1] for point in mlflow.history(run, "train/loss")] for run in runs] == [[1], [2, 3, 5], [4]]
    assert [run["status"] for run in runs] == ["FINISHED", "FINISHED", "KILLED"]


@pytest.fixture
def wandb_server(monkeypatch):
    with FakeWandb() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.mark.parametrize(("status", "id"), [(401, "a"), (401, None), (404, "a")])
def test_only_a_refused_login_turns_wandb_off(wandb_server, status, id, warned):
    wandb_server.status = status
    with patient("wandb") as bus, eventbus.track(bus=bus, id=id, system=False) as run:
        run.step(loss=1)
        wait_until(warned)
        wandb_server.status = 200

    assert (["is off" in warning for warning in warned()], len(wandb_server.runs)) == ([status == 401], status != 401)


def test_online_wandb_tells_runs_apart_like_mlflow_and_a_replay_sends_nothing_twice(wandb_server, warned):
    with patient("wandb") as bus:
        move_between_folders(bus)
    command = [sys.executable, "-m", "eventbus", "replay", "b", "--sinks", "wandb"]
    result = subprocess.run(command, capture_output=True, text=True)

    runs = wandb_server.runs.values()
    assert [[row["train/loss"] for row in run["history"]] for run in runs] == [[1], [2, 3, 5], [4]]
    assert [run["exit_code"] for run in runs] == [0, 0, 255]
    assert (result.returncode, result.stdout, "eventbus:" in result.stderr, warned()) == (0, "", False, [])


def test_a_branch_is_a_run_of_its_own_that_names_its_parent(mlflow):
    with patient(f"mlflow:{mlflow.uri}") as bus, eventbus.track("branched", bus=bus, id="trunk") as trunk:
        trunk.step(loss=1)
        bus.flush()
        with eventbus.track("branched", bus=bus, id="trunk", start_step=1) as branch:  # a live run is never continued
            branch.step(loss=2)

    trunk, branch = mlflow.runs("branched")
    assert [steps_of(mlflow, run) for run in (trunk, branch)] == [[1], [2]]
    assert (branch["tags"]["eventbus.parent"], branch["tags"]["eventbus.parent_step"]) == ("trunk", "1")


def test_a_run_that_an_earlier_version_sent_is_found_again(mlflow):
    first = Job("sent before", id="a").steps([1, 1])
    began = first.time - 2
    tags = {"eventbus.key": digest("sent before", "a"), f"eventbus.delivered.{digest(first.run, began)}": "1"}
    tags = [{"key": name, "value": value} for name, value in tags.items()]
    mlflow.ask("runs/create", {"experiment_id": "0", "run_name": "sent before", "tags": tags})
    Job("sent before", id="a", step=2, began=first.time + 9).steps([2]).end()
    replay([Path("runs")], f"mlflow:{mlflow.uri}")

    assert [(steps_of(mlflow, run), run["status"]) for run in mlflow.runs("sent before")] == [([2, 3], "FINISHED")]


def test_an_outage_that_outlasts_the_job_is_one_warning_and_costs_no_point(mlflow, warned):
    with Receiver(forwards_to=mlflow.uri) as proxy:
        bus = eventbus.Bus([f"mlflow:http://{proxy.address}"], close_seconds=2)
        with bus, eventbus.track("outage", bus=bus, system=False) as run:
            run.step(loss=1)
            wait_until(lambda: any(each["metrics"] for each in mlflow.runs("outage")))
            proxy.status = 503
            for step in range(2, 3001):
                run.step(loss=step)
            wait_until(lambda: proxy.refused >= 2)
        assert [run["status"] for run in mlflow.runs("outage")] == ["RUNNING"]
        proxy.status = 200
        wait_until(lambda: not companions())

    assert ["cannot be reached" in warned()[0], "goes on sending" in warned()[1], len(warned())] == [True, True, 2]
    assert sent_steps(proxy) == list(range(1, 3001))
    assert proxy.requests[-1][0].endswith("runs/update")
    assert [run["status"] for run in mlflow.runs("outage")] == ["FINISHED"]


def test_a_companion_that_is_killed_is_started_again_and_sends_nothing_twice(mlflow):
    with Receiver(forwards_to=mlflow.uri) as proxy:
        bus = patient(f"mlflow:http://{proxy.address}")
        with bus, eventbus.track("restarted", bus=bus, system=False) as run:
            run.step(loss=1)
            wait_until(lambda: any(b"eventbus.delivered" in body for _, body in proxy.requests))
            (companion,) = companions()
            os.kill(companion, 9)
            run.step(loss=2)

    assert sent_steps(proxy) == [1, 2]
    assert [run["status"] for run in mlflow.runs("restarted")] == ["FINISHED"]


def test_what_mlflow_refuses_costs_only_itself(mlflow, warned):
    def status(body):
        return 400 if b"unwanted" in body or body.count(b"train/loss") > 250 else 200

    job = Job("picky", config={"a": 1, "unwanted": 2, "z": 3}).steps([1] * 600)
    job.steps([{"loss": 1, "unwanted": 1}]).end()
    with Receiver(forwards_to=mlflow.uri) as proxy:
        proxy.status = status
        assert replay([job.path], f"mlflow:http://{proxy.address}") == 0

    (run,) = mlflow.runs("picky")
    assert (run["params"], run["status"]) == ({"a": "1", "z": "3"}, "FINISHED")
    assert steps_of(mlflow, run) == list(range(1, 602))
    assert ["refused something" in warning for warning in warned()] == [True]


@pytest.mark.parametrize("status", [403, 503])
def test_a_replay_fails_if_it_is_refused_or_an_outage_lasts(status, capsys, monkeypatch):
    monkeypatch.setattr(commands, "_REPLAY_PATIENCE_SECONDS", 0.1)
    Job("job").end()
    with Receiver() as server:
        server.status = status
        assert main(["replay", "runs", "--sinks", f"mlflow:http://{server.address}"]) == 2

    assert "MLflow did not get everything" in capsys.readouterr().err


def test_the_programs_mlflow_run_is_joined_and_its_wandb_run_is_left_alone(mlflow):
    source = f"""
        import eventbus, mlflow, wandb
        mlflow.set_tracking_uri({mlflow.uri!r})
        mlflow.start_run(run_name="theirs")
        wandb.init().log({{"bleu": 10}}, commit=False)
        with eventbus.Bus(["mlflow", "wandb"], close_seconds=150) as bus:
            with eventbus.track(bus=bus, config={{"seed": 1}}, system=False) as run:
                run.step(loss=2)
                run.step(loss=1)
        assert mlflow.get_run(mlflow.active_run().info.run_id).info.status == "RUNNING"
        wandb.log({{"epoch": 1}})
        wandb.finish(7)
    """
    Path("wandb").mkdir()
    Path("wandb/settings").write_text("[default]\nproject = usual\n")
    result = run_script(source, env={"WANDB_RUN_ID": "chosen"})

    assert (result.returncode, result.stderr.count("eventbus:")) == (0, 0), result.stderr
    (run,) = mlflow.runs("theirs")
    assert [point[:2] for point in mlflow.history(run, "train/loss")] == [(1, 2), (2, 1)]
    theirs, ours = wandb_runs()
    assert [(row["bleu"], row["epoch"]) for row in theirs["history"]] == [(10, 1)]
    assert (theirs["id"], theirs["exit_code"], "seed" in theirs["config"]) == ("chosen", 7, False)
    assert [row["train/loss"] for row in ours["history"]] == [2, 1]
    assert (ours["id"] != "chosen", ours["project"], ours["exit_code"]) == (True, "usual", 0)
    assert Path("wandb/latest-run").resolve() == theirs["folder"].resolve()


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
    wait_until(lambda: not companions())
    assert [(run["exit_code"], run["summary"]["eventbus/status"]) for run in wandb_runs()] == [(1, "unknown")]
    assert "its process was killed" in mlflow.runs("killed")[0]["tags"]["eventbus.error"]


def test_offline_wandb_gets_every_point_and_the_true_end_and_a_resume_cannot_erase_them(clock, warned):
    began = clock()
    with patient("wandb:digits", clock=clock) as bus:
        list(crash_then_resume(bus, "resumed", clock))

    first, second = wandb_runs()
    assert (first["id"] != second["id"], first["exit_code"], second["exit_code"]) == (True, 1, 0)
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
        wait_until(lambda: not companions(), 180)  # on a busy machine, importing the three outlasts the launcher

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
