import errno
import os
import socket
import subprocess
import time
from pathlib import Path

import pytest
from fake_discord import WEBHOOK_URL
from support import FORMAT_1, Clock, kinds, of_kind, script, wait_until

import eventbus
from eventbus import events as ev
from eventbus._bus.context import SinkContext
from eventbus._cli.main import main
from eventbus._companion.playback import Playback
from eventbus._companion.watching import Watching
from eventbus._record.catalog import Catalog
from eventbus._record.source import Source
from eventbus._record.writing import encode, heartbeat
from eventbus._support.warn import WarnOnce
from eventbus.testing import Recorder

FILE = Path("run.jsonl")
START = ev.RunStart(run="a", name="job", host="far away", pid=1)


class View(Recorder):
    overflow = "drop"


@pytest.fixture
def view():
    return View()


@pytest.fixture
def clock():
    return Clock(time.time())


@pytest.fixture
def watch(clock):
    """Makes what `eventbus watch` makes for one sink. Its `look` polls, and waits for the sink."""
    playbacks = []

    def make(sink, place=FILE):
        playbacks.append(playback := Playback([sink], SinkContext(is_replay=True), clock))
        watching = Watching(Catalog([place], clock=clock, may_be_absent=True), playback, 120, WarnOnce())

        def look(seconds=0):
            clock.advance(seconds)
            while watching.poll():
                pass
            assert all(drain.wait() for drain in playback._outlets.drain())

        watching.look = look
        return watching

    yield make
    for playback in playbacks:
        playback.close()


@pytest.fixture
def watching(watch, view):
    return watch(view)


@pytest.fixture
def after(watching, clock):
    """Appends to the file, lets time pass, and has a look. The first look comes before there is a file."""

    def look(data=b"", seconds=0):
        if data:
            append(data if isinstance(data, bytes) else timed(data, clock), clock)
        watching.look(seconds)

    watching.look()
    clock.advance(5)
    return look


def timed(events, clock):
    return encode(each.model_copy(update={"time": clock()}) for each in events)


def append(data, clock, path=FILE):
    with path.open("ab") as file:
        file.write(data)
    os.utime(path, (clock(), clock()))


def step(number, run="a"):
    return ev.Step(run=run, step=number, metrics={"loss": 1 / number})


def outline(sink):
    return [(event.kind, event.step) for event in sink.events]


def test_it_waits_for_the_file_and_for_half_written_lines(after, view, clock, warned):
    for byte in timed([START, step(1)], clock):
        after(bytes([byte]))

    assert (kinds(view.events), warned()) == (["run_start", "step"], [])


def test_catching_up_gives_views_the_state_and_records_everything(watch, view, recorder, clock):
    old = [
        START,
        step(1),
        ev.EvalEnd(run="a", step=1, split="val", metrics={"loss": 0.5}),
        ev.Alert(run="a", text="old"),
    ]
    clock.now = 1_800_100_000
    append(FORMAT_1.read_bytes() + timed(old, clock), clock)
    both = watch(view), watch(recorder)
    for data in (b"", timed([step(2)], clock)):
        append(data, clock)
        for watching in both:
            watching.look()

    assert (kinds(view.events), view.state.name, view.state.best.value) == (["run_start", "step"], "job", 0.5)
    assert len(of_kind(recorder.events, "eval_end")) == 3


def test_a_read_that_fails_half_way_repeats_no_step(after, view, monkeypatch, warned):
    records = Source.records

    def one_chunk(*arguments):
        yield next(records(*arguments))
        raise OSError(errno.ESTALE, "Stale file handle")

    with monkeypatch.context() as patch:
        patch.setattr(Source, "records", one_chunk)
        after([START, *map(step, range(1, 5000))])
    assert len(view.events) < 5000
    after()

    assert [each.step for each in of_kind(view.events, "step")] == list(range(1, 5000))
    assert ["cannot be read just now" in each for each in warned()] == [True]


def test_a_file_that_cannot_be_read_holds_up_no_other(watch, recorder, clock, monkeypatch):
    records = Source.records

    def stale_a(source, *arguments):
        if source.path.endswith("a.jsonl"):
            raise OSError(errno.ESTALE, "Stale file handle")
        return records(source, *arguments)

    monkeypatch.setattr(Source, "records", stale_a)
    for run in "ab":
        append(timed([ev.RunStart(run=run, name=run), step(1, run)], clock), clock, Path(f"{run}.jsonl"))
    watch(recorder, ".").look()

    assert [each.run for each in of_kind(recorder.events, "step")] == ["b"]


def test_a_long_step_is_no_death_and_silence_is(after, view):
    after([START, step(1)])
    for _ in range(10):
        after(heartbeat("a", 0))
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


def test_a_restart_ends_the_attempt_before_it(after, view, clock, warned):
    after(timed([START, step(1), step(2)], clock)[:-9])
    clock.advance(5)
    after(b"\n" + timed([ev.RunStart(run="b", name="job", step=1, pid=2), step(2, "b")], clock))

    assert [(event.kind, event.run) for event in view.events[2:]] == [
        ("run_end", "a"),
        ("run_start", "b"),
        ("step", "b"),
    ]
    assert ["line 3: skipped a torn line" in warning for warning in warned()] == [True]


@pytest.mark.parametrize("change", ["removed", "truncated", "copied"])
def test_a_file_that_is_made_again_is_followed_with_no_step_twice(after, view, clock, change):
    after([START, step(1), step(2)])
    kept = FILE.read_bytes() if change == "copied" else timed([START], clock)  # as rsync leaves it
    FILE.write_bytes(b"") if change == "truncated" else FILE.unlink()
    after(kept + timed([step(3)], clock))

    assert outline(view) == [("run_start", 0), *(("step", n) for n in (1, 2, 3))]


def test_a_run_whose_file_was_away_for_a_moment_is_not_taken_for_dead(after, view):
    after([START, step(1)])
    FILE.rename("away")
    after()
    Path("away").rename(FILE)
    for _ in range(3):
        after(heartbeat("a", 0))
        after(seconds=100)

    assert outline(view) == [("run_start", 0), ("step", 1)]


@pytest.mark.parametrize("change", ["rotated", "copied and truncated", "moved"])
def test_a_live_record_that_is_rotated_or_moved_gives_each_step_once(change, watch, recorder):
    watching = watch(recorder, "runs")
    with eventbus.track("job", id="a", sinks=[], system=False) as run:

        def steps(count):
            for _ in range(count):
                run.step(loss=1)
            run.bus.flush()

        steps(2)
        watching.look()
        steps(2)
        file = Path("runs/job-a/attempt-1.jsonl")
        if change == "rotated":
            file.rename(f"{file}.1")
        elif change == "moved":
            file.parent.rename("runs/elsewhere")
        else:
            Path(f"{file}.1").write_bytes(file.read_bytes())
            file.write_bytes(b"")
        steps(2)
        watching.look()
        steps(2)
    watching.look(5)

    assert outline(recorder) == [("run_start", 0), *(("step", n) for n in range(1, 9)), ("run_end", 8)]
    assert recorder.state.status == "finished"


@pytest.mark.parametrize(("first_step", "is_resume"), [(3, True), (1, False)], ids=["resumes", "starts afresh"])
def test_an_attempt_that_awaits_its_step_is_followed_to_its_run(first_step, is_resume, watch, view, warned):
    with eventbus.track("job", id="a", sinks=[], system=False) as first:
        first.record({"loss": 1}, step=1)
        first.record({"loss": 1, "val/loss": 0.1}, step=2)
    watching = watch(view, "runs")
    watching.look()
    view.events.clear()
    with eventbus.track("job", id="a", sinks=[], system=False) as run:
        run.message("loading")
        run.bus.flush()
        watching.look(5)
        assert view.state.start.awaits_step
        run.record({"loss": 1, "val/loss": 0.5}, step=first_step)
        run.bus.flush()
        watching.look(5)
    watching.look(5)

    state = view.state
    assert kinds(view.events) == ["run_start", "message", "step", "eval_end", "run_end"]
    assert (state.start.step, state.first_attempt != state.run) == (first_step - 1, is_resume)
    assert (state.best.value, state.status, warned()) == (0.1 if is_resume else 0.5, "finished", [])


@pytest.mark.parametrize(("status", "code"), [("finished", 0), ("failed", 1)])
def test_a_run_that_has_ended_is_summed_up_and_gives_the_exit_code(status, code, capfd):
    clock = Clock(time.time() - 60)
    old = timed([ev.RunStart(name="naïve"), ev.RunEnd(status="finished")], Clock(clock() - 3600))
    append(old + timed([START, step(1), ev.RunEnd(run="a", step=1, status=status)], clock), clock)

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


def test_an_old_death_in_the_file_is_not_told_again(watching, view):
    first, second = (ev.RunStart(run=run, name="job", pid=pid, time=pid) for run, pid in (("a", 1), ("b", 2)))
    FILE.write_bytes(encode([first, second, ev.RunEnd(run="b", status="finished")]))
    watching.look()
    watching.look(200)

    assert ({event.run for event in view.events}, watching.outcome()) == ({"b"}, True)


def test_training_is_awaited_after_an_evaluation_and_decides_the_outcome(watching, after):
    def evaluation(run):
        return [ev.RunStart(run=run, name="job", task="evaluate"), ev.RunEnd(run=run, status="finished")]

    after(evaluation("before"))
    after(seconds=60)
    assert watching.outcome() is None
    after([START, ev.RunEnd(run="a", status="failed"), *evaluation("after")], seconds=5)
    after(seconds=3)
    assert watching.outcome() is False


def test_a_run_that_begins_just_before_the_exit_is_awaited(watching, after):
    after([START, ev.RunEnd(run="a", status="finished")])
    after([ev.RunStart(run="b", name="job")], seconds=2.5)

    assert watching.outcome() is None


def test_a_folder_is_followed_as_files_come_and_its_old_ends_are_no_news(watch, clock):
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
    watching = watch(Ends(), "runs")
    watching.look()
    record("second", ev.RunStart())
    record("first", ev.Step(step=9))
    watching.look()
    clock.advance(1)
    record("requeued", ev.RunStart(name="job", id="first", step=9), ev.Step(step=10), ev.RunEnd(status="finished"))
    clock.advance(-86_400)
    record("copied in", ev.RunStart(name="old"), ev.RunEnd(status="finished"))
    clock.advance(86_400)
    for seconds, outcome in ((0, None), (60, None), (100, False)):
        watching.look(seconds)
        assert watching.outcome() is outcome

    assert told == [("first", "unknown"), ("requeued", "finished"), ("second", "unknown")]
