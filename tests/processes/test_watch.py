import errno
import os
import socket
import subprocess
from pathlib import Path

import pytest
from fake_discord import WEBHOOK_URL
from support import FORMAT_1, kinds, of_kind, script, wait_until

import eventbus
from eventbus import events as ev
from eventbus._bus.playback import Playback
from eventbus._cli.main import main
from eventbus._record.finding import Finder
from eventbus._record.follow import Follower, Preview
from eventbus._record.follow_many import Followers
from eventbus._record.lines import Lines
from eventbus._record.writing import encode, heartbeat
from eventbus.testing import Recorder

FILE = Path("run.jsonl")
START = ev.RunStart(run="a", name="job", host="far away", pid=1)


class View(Recorder):
    overflow = "drop"


@pytest.fixture
def view():
    return View()


@pytest.fixture
def follower(view, recorder, clock):
    with Playback([view, recorder], [FILE], clock) as playback:
        yield Follower(FILE, playback, 120, clock)


@pytest.fixture
def after(follower, clock):
    """Appends to the file, lets time pass, and has the follower look."""

    def look(data=b"", seconds=0):
        with FILE.open("ab") as file:
            file.write(data if isinstance(data, bytes) else encode(data))
        clock.advance(seconds)
        follower.poll()
        follower._player.flush()

    return look


def step(number, run="a"):
    return ev.Step(run=run, step=number, metrics={"loss": 1 / number})


def test_it_waits_for_the_file_and_for_half_written_lines(follower, after, view, warned):
    follower.poll()
    for byte in encode([START, step(1)]):
        after(bytes([byte]))

    assert (kinds(view.events), warned()) == (["run_start", "step"], [])


def test_catching_up_gives_views_the_state_and_records_everything(follower, after, view, recorder):
    old = [
        START,
        step(1),
        ev.EvalEnd(run="a", step=1, split="val", metrics={"loss": 0.5}),
        ev.Alert(run="a", text="old"),
    ]
    FILE.write_bytes(FORMAT_1.read_bytes() + encode(old))
    follower.catch_up(Preview(FILE), lambda count: None)
    after([step(2)])

    assert (kinds(view.events), view.state.name, view.state.best.value) == (["run_start", "step"], "job", 0.5)
    assert len(of_kind(recorder.events, "eval_end")) == 3


def test_a_read_that_fails_half_way_repeats_no_step(after, view, monkeypatch, warned):
    chunks = Lines.chunks

    def one_chunk(*arguments):
        yield next(chunks(*arguments))
        raise OSError(errno.ESTALE, "Stale file handle")

    with monkeypatch.context() as patch:
        patch.setattr(Lines, "chunks", one_chunk)
        after([START, *map(step, range(1, 5000))])
    after()

    assert [each.step for each in of_kind(view.events, "step")] == list(range(1, 5000))
    assert ["cannot be read just now" in each for each in warned()] == [True]


def test_a_long_step_is_no_death_and_silence_is(after, view):
    after([START, step(1)])
    for _ in range(10):
        after(heartbeat("a", 0), seconds=100)
        after(seconds=100)
    assert view.state.status == "running"

    after(seconds=21)
    assert (view.state.status, view.state.step) == ("unknown", 1)
    assert "no sign of life for 2m 01s" in view.state.end.error.message


def test_on_this_host_the_process_itself_decides(after, view):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        after([START.model_copy(update={"host": socket.gethostname(), "pid": process.pid})])
        after(seconds=1000)
        assert view.state.status == "running"
        after(heartbeat("a", 0))
    after(seconds=13)

    assert view.state.status == "unknown"


def test_a_restart_ends_the_attempt_before_it(after, view, warned):
    after(encode([START, step(1), step(2)])[:-9])
    after(b"\n" + encode([ev.RunStart(run="b", name="job", step=1, pid=2), step(2, "b")]), seconds=5)
    assert len(view.events) == 2  # until two heartbeats are missed, it could be a fork of a live run
    after(seconds=12)

    assert [(event.kind, event.run) for event in view.events[2:]] == [
        ("run_end", "a"),
        ("run_start", "b"),
        ("step", "b"),
    ]
    assert ["line 3: skipped a torn line" in warning for warning in warned()] == [True]


@pytest.mark.parametrize("change", ["removed", "truncated", "copied"])
def test_a_file_that_is_made_again_is_followed_with_no_step_twice(after, view, change):
    after([START, step(1), step(2)])
    kept = FILE.read_bytes() if change == "copied" else encode([START])  # as rsync leaves it
    FILE.write_bytes(b"") if change == "truncated" else FILE.unlink()
    after(kept + encode([step(3)]))

    assert [(event.kind, event.step) for event in view.events] == [("run_start", 0), *(("step", n) for n in (1, 2, 3))]


@pytest.mark.parametrize(("status", "code"), [("finished", 0), ("failed", 1)])
def test_a_run_that_has_ended_is_summed_up_and_gives_the_exit_code(status, code, capfd):
    FILE.write_bytes(FORMAT_1.read_bytes() + encode([START, step(1), ev.RunEnd(run="a", step=1, status=status)]))

    assert main(["watch", str(FILE)]) == code
    shown = capfd.readouterr().out
    assert (f"job {status} at step 1" in shown, "naïve" in shown) == (True, False)


def test_a_killed_run_shows_its_progress_and_then_its_death_in_discord(discord_server):
    watching = f"""
        import sys, discord
        from eventbus._cli.main import main
        discord.http.Route.BASE = {discord_server.base!r}
        sys.exit(main(["watch", "run.jsonl", "--sinks", "discord"]))
    """
    training = """
        import time, eventbus
        run = eventbus.track("job", sinks="jsonl:run.jsonl", total_steps=100)
        for _ in range(7):
            run.step(loss=1)
        time.sleep(200)
    """
    environment = {**os.environ, "DISCORD_WEBHOOK_URL": WEBHOOK_URL}
    with (
        subprocess.Popen(script(watching, "watch.py"), env=environment, stderr=subprocess.PIPE) as watcher,
        subprocess.Popen(script(training, "train.py")) as trainer,
    ):
        try:
            wait_until(lambda: any("step 7/100" in embed["description"] for embed in discord_server.embeds()))
        finally:
            trainer.kill()
        assert watcher.wait(60) == 1

    live, end = discord_server.titled("job ended, status unknown")
    assert "it was killed, or its node was lost" in end["embeds"][0]["description"]
    assert (bool(live.get("flags")), bool(end.get("flags"))) == (True, False)


def test_a_run_that_was_only_silent_goes_on(after, view):
    after([START, step(1)])
    after(seconds=130)
    after([step(2)])

    assert kinds(view.events) == ["run_start", "step", "run_end", "run_start", "step"]
    assert (view.state.name, view.state.status, view.state.step) == ("job", "running", 2)


def test_two_jobs_of_one_name_may_share_the_file(after, view):
    after([START, ev.RunStart(run="b", name="job", pid=2), step(1), step(1, "b")])

    assert of_kind(view.events, "run_end") == []


def test_an_old_death_in_the_file_is_not_told_again(follower, after, view):
    first, second = (ev.RunStart(run=run, name="job", pid=pid, time=pid) for run, pid in (("a", 1), ("b", 2)))
    FILE.write_bytes(encode([first, second, ev.RunEnd(run="b", status="finished")]))
    follower.catch_up(Preview(FILE), lambda count: None)
    after(seconds=200)

    assert ({event.run for event in view.events}, follower.outcome()) == ({"b"}, True)


def test_training_is_awaited_after_an_evaluation_and_decides_the_outcome(follower, after):
    def evaluation(run):
        return [ev.RunStart(run=run, name="job", task="evaluate"), ev.RunEnd(run=run, status="finished")]

    after(evaluation("before"))
    after(seconds=60)
    assert follower.outcome() is None
    after([START, ev.RunEnd(run="a", status="failed"), *evaluation("after")])
    after(seconds=3)
    assert follower.outcome() is False


def test_a_folder_is_followed_as_files_come_and_its_old_ends_are_no_news(clock):
    def record(name, *events):
        with Path("runs", f"{name}.jsonl").open("ab") as file:
            file.write(encode(each.model_copy(update={"run": name, "time": clock()}) for each in events))
        os.utime(file.name, (clock(), clock()))

    class Ends(eventbus.Sink):
        def write(self, events, state):
            told.extend((event.run, event.status) for event in events if event.kind == "run_end")

    Path("runs").mkdir()
    told = []
    record("old", ev.RunStart(), ev.RunEnd(status="failed"))
    record("long dead", ev.RunStart(name="other"))
    clock.advance(3600)
    record("first", ev.RunStart(name="job", id="first"))
    with Playback([Ends()], [Path("runs")], clock) as playback:
        followers = Followers(Finder(["runs"]), playback, 120, clock)
        followers.catch_up(lambda count: None)
        record("second", ev.RunStart())
        record("first", ev.Step(step=9))
        followers.poll()
        clock.advance(1)
        record("requeued", ev.RunStart(name="job", id="first", step=9), ev.Step(step=10), ev.RunEnd(status="finished"))
        clock.advance(-86_400)
        record("copied in", ev.RunStart(name="old"), ev.RunEnd(status="finished"))
        clock.advance(86_400)
        for seconds, outcome in ((0, None), (60, None), (100, False)):
            clock.advance(seconds)
            followers.poll()
            assert followers.outcome() is outcome
        playback.flush()

    assert told == [("first", "unknown"), ("requeued", "finished"), ("second", "unknown")]
