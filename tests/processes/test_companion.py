"""The process that runs a job's remote sinks."""

import contextlib
import dataclasses
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from companions import Remote, companions, received
from support import script, wait_until

import eventbus
from eventbus import events as ev

PRELUDE = "import os, sys, eventbus\nfrom companions import Remote\n"


@contextlib.contextmanager
def job(source):
    with subprocess.Popen(script(PRELUDE + source), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def outline():
    return [(each["kind"], each["step"]) for each in received()]


def track(sinks=None, **options):
    return eventbus.track("job", sinks=sinks or [Remote()], system=False, alerts=False, **options)


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """Where temporary folders go, for this process and those that it starts."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_an_outage_during_a_flat_out_run_costs_no_event(warned):
    Path("outage").touch()
    with track() as run:
        wait_until(Path("blocked").exists)
        for step in range(20_000):
            run.step(loss=step)
        run.alert("look")
        run.bus.flush()
        Path("outage").unlink()

    assert [each["metrics"]["loss"] for each in received("step")] == list(range(20_000))
    assert [each for each in outline() if each[0] != "step"] == [
        ("run_start", 0),
        ("alert", 20_000),
        ("run_end", 20_000),
    ]
    (start,) = received("run_start")
    assert (start["prepared"], start["in"] != os.getpid(), warned()) == (os.getpid(), True, [])


@pytest.mark.parametrize("folder", ["'runs'", "False"])
def test_a_killed_job_gets_an_unknown_end_after_all_its_steps(folder, temporary):
    source = f"run = eventbus.track(sinks=[Remote()], folder={folder}, system=False)\n"
    with job(source + "run.step(loss=1); run.step(loss=2); run.bus.flush(); os.kill(os.getpid(), 9)") as process:
        process.wait(60)
    wait_until(lambda: not companions())

    assert outline() == [("run_start", 0), ("step", 1), ("step", 2), ("run_end", 2)]
    assert (received()[-1]["status"], received()[-1]["error"]["type"]) == ("unknown", "NoRunEnd")
    assert os.listdir(temporary) == []


def test_a_forked_worker_does_not_hide_the_death_of_a_job_that_died_at_once():
    source = "run = eventbus.track(sinks=[Remote()])\nif os.fork() == 0:\n    sys.stdin.read()\nos.kill(os.getpid(), 9)"
    with job(source):  # the worker lives until its input is closed
        assert wait_until(lambda: received("run_end"))[0]["status"] == "unknown"


def test_a_killed_companion_is_started_again_and_keeps_its_memory(warned):
    with track() as run:
        run.step(loss=1)
        first = wait_until(lambda: received("step"))[0]["in"]
        os.kill(first, signal.SIGKILL)
        run.step(loss=2)

    again = [each for each in received() if each["in"] != first]
    assert [(each["kind"], each["opened"], each["prepared"]) for each in again] == [
        (kind, 2, os.getpid()) for kind in ("run_start", "step", "step", "run_end")
    ]
    assert warned() == ["eventbus: the companion process ended with the code -9, and is started again"]


def test_a_full_disk_hides_neither_an_alert_nor_the_end():
    source = """
import resource
with eventbus.Bus([Remote()], close_seconds=1) as bus, eventbus.track(bus=bus, system=False) as run:
    run.step(loss=1)
    bus.flush()
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    run.step(loss=2)
    run.alert("the disk is full")
    input()
"""
    with job(source) as process:
        wait_until(lambda: received("alert"))
        process.communicate(b"\n", timeout=60)
    wait_until(lambda: not companions())

    assert [each.kind for each in eventbus.read_events(next(Path("runs").glob("*/*.jsonl")))] == ["run_start", "step"]
    assert outline() == [("run_start", 0), ("step", 1), ("alert", 2), ("run_end", 2)]
    assert received()[-1]["status"] == "finished"


@pytest.mark.parametrize("ending", [[ev.RunEnd(step=1, status="finished")], []], ids=["ended", "not ended"])
def test_a_bare_bus_goes_through_a_temporary_record(ending, temporary, warned):
    alert = ev.Alert(step=1, text="twice")
    events = [ev.RunStart(), ev.Step(step=1, metrics={"loss": 1}), alert, alert, *ending]
    with eventbus.Bus([Remote()]) as bus:
        for event in events:
            bus.emit(event)
        bus.flush()
        assert len(list(temporary.rglob("*.jsonl"))) == 1

    assert outline() == [(each.kind, each.step) for each in events]
    assert (sorted(os.listdir()), os.listdir(temporary), warned()) == (["remote.log", "temporary"], [], [])


def test_a_bus_that_is_closed_before_its_run_does_not_wait_for_that(warned):
    with eventbus.Bus([Remote()]) as bus:
        run = eventbus.track(bus=bus)
    assert ([each["status"] for each in received("run_end")], warned()) == (["unknown"], [])
    run.finish()


@dataclasses.dataclass
class Unknown(Remote):
    """The companion cannot import its module."""


def test_a_sink_that_the_companion_cannot_make_is_named_and_the_others_work(monkeypatch, temporary, warned):
    monkeypatch.setattr("sys.path", [each for each in sys.path if Path(each) != Path(__file__).parent])
    with track([Unknown(), Remote()]) as run:
        run.step(loss=1)

    assert (len(received()), os.listdir(temporary)) == (3, [])
    assert ["Unknown failed: ModuleNotFoundError" in each for each in warned()] == [True]


def test_nothing_is_left_running_or_on_disk(temporary):
    with job("with eventbus.track(sinks=[Remote()]) as run: run.step(loss=1)") as process:
        assert process.communicate(timeout=60) == (b"", None)

    assert (companions(), os.listdir(temporary), received()[-1]["status"]) == ({}, [], "finished")


def test_a_companion_that_outlasts_its_job_does_not_hold_its_output_open(temporary):
    Path("outage").touch()
    source = "with eventbus.Bus([Remote()], close_seconds=0.5) as bus: eventbus.track(bus=bus, folder=False).finish()"
    result = subprocess.run(script(PRELUDE + source), capture_output=True, text=True, timeout=60)

    assert ("A background process goes on sending" in result.stderr, len(companions())) == (True, 1)
    Path("outage").unlink()
    wait_until(lambda: not companions())
    assert (received()[-1]["status"], os.listdir(temporary)) == ("finished", [])


def test_a_job_whose_working_folder_has_been_removed_still_gets_a_companion(tmp_path, monkeypatch, warned):
    sink = Remote(str(tmp_path / "remote.log"))
    Path("gone").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("gone")
        (tmp_path / "gone").rmdir()
        with track([sink], folder=tmp_path / "runs") as run:
            run.step(loss=1)

    assert (outline(), warned()) == ([("run_start", 0), ("step", 1), ("run_end", 1)], [])
