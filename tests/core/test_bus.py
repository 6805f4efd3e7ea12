import gc
import pickle
import sys
import threading

import pytest
from support import StuckSink, kinds, of_kind, run_script, wait_until

import eventbus
from eventbus import events as ev
from eventbus._bus import backlog, worker
from eventbus._bus.bus import channels
from eventbus.testing import Recorder


class FailsOnce(eventbus.Sink):
    calls = 0

    def write(self, events, state):
        self.calls += 1
        if self.calls == 5:
            raise SystemExit("fifth call")


def test_a_raising_and_a_blocking_sink_disturb_neither_training_nor_the_others(recorder, warned):
    failing, stuck = FailsOnce(), StuckSink()
    with eventbus.Bus([failing, stuck, recorder], close_seconds=0.5) as bus, eventbus.track(bus=bus) as run:
        for step in range(1, 9):
            run.step(loss=step)
            wait_until(lambda step=step: recorder.state and recorder.state.step == step and failing.calls >= step)
    stuck.release.set()

    assert kinds(recorder.events) == ["run_start", *["step"] * 8, "run_end"]
    assert failing.calls > 5
    assert len(warned()) == 2
    assert "fifth call" in warned()[0]
    assert "StuckSink did not finish within 0.5 s, and missed 10 events" in warned()[1]


def test_a_sink_that_wants_snapshots_is_called_for_those_and_its_events_alone():
    class Snapshots(eventbus.Sink):
        event_types, snapshot_seconds = (ev.Message,), 10.0

        def write(self, events, state):
            calls.append((state.step, kinds(events)))

    calls = []
    with eventbus.Bus(Snapshots(), strict=True, clock=lambda: 100.0) as bus:
        bus.emit(ev.RunStart(run="a", time=100))
        for step in range(1, 26):
            place = {"run": "a", "step": step, "time": 100 + step}
            bus.flush()
            bus.emit(ev.Step(**place))
            if step == 13:
                bus.emit(ev.EvalEnd(**place, split="val", metrics={"loss": 1}))
            if step == 17:
                bus.emit(ev.Message(**place, text="hello"))
        bus.emit(ev.RunEnd(**place, status="finished"))

    assert calls == [(0, []), (10, []), (13, []), (17, ["message"]), (20, []), (25, [])]


def test_a_sink_that_has_come_due_is_written_as_soon_as_a_round_brings_it_more(monkeypatch):
    now, recorder = 0.0, Recorder()
    monkeypatch.setattr(worker, "monotonic", lambda: now)
    recorder.min_interval = 1000
    with eventbus.Bus(recorder, strict=True) as bus:
        bus.emit(ev.Message(text="first"))
        bus.flush()
        bus.emit(ev.Message(text="early"))
        waiting = next(each for each in channels[bus]._workers if each.sink is recorder)
        wait_until(lambda: waiting.undelivered() == 1)
        now = 1000.0
        bus.emit(ev.Message(text="due"))
        wait_until(lambda: len(recorder.events) >= 2)

    assert [each.text for each in recorder.events] == ["first", "early", "due"]


def test_a_sink_outlives_an_error_that_cannot_be_printed(warned):
    class Refused(Exception):
        def __str__(self):
            return 503

    class Flaky(Recorder):
        def write(self, events, state):
            super().write(events, state)
            if state.step == 1:
                raise Refused

    with eventbus.Bus([flaky := Flaky()]) as bus:
        for step in (1, 2):
            bus.emit(ev.Step(step=step))
            bus.flush()

    assert [event.step for event in flaky.events] == [1, 2]
    assert warned() == ["eventbus: Flaky misses events for as long as it fails: Refused: <unprintable>"]


def test_a_slow_waiting_sink_loses_nothing(monkeypatch):
    monkeypatch.setattr(backlog, "CAPACITY_BYTES", 100_000)
    monkeypatch.setattr(worker, "PATIENCE_SECONDS", 60.0)  # on a busy machine, a slow sink can pass for a stuck one
    stuck = StuckSink("wait")
    with eventbus.track(sinks=[stuck]) as run:
        threading.Timer(0.3, stuck.release.set).start()
        for _ in range(50_000):
            run.step()
        assert stuck.release.is_set()  # the producer was held back until then

    assert [e.step for e in of_kind(stuck.events, "step")] == list(range(1, 50_001))


def test_handlers_run_in_order_off_thread_and_survive_each_other(warned):
    steps, everything, threads = [], [], set()
    with eventbus.Bus([]) as bus:
        bus.on()(lambda event: 1 / 0)
        bus.on()(everything.append)
        bus.on(ev.Step, ev.Log)(lambda event: (steps.append(event.step), threads.add(threading.current_thread())))
        gc.collect()
        for event in (ev.RunStart(), ev.Step(step=1), ev.Step(step=2)):
            bus.emit(event)
        bus.flush()
        bus.off(everything.append)
        bus.emit(ev.Step(step=3))

    assert steps == [1, 2, 3]
    assert kinds(everything) == ["run_start", "step", "step"]
    assert threading.current_thread() not in threads
    assert len(warned()) == 1


def test_a_strict_bus_raises_sink_errors_but_never_over_the_users():
    class Broken(eventbus.Sink):
        def write(self, events, state):
            raise OSError("broken")

    def crash():
        with eventbus.Bus([Broken()], strict=True) as bus, eventbus.track(bus=bus):
            raise KeyError("mine")

    with pytest.raises(OSError, match="broken"), eventbus.Bus([Broken()], strict=True) as bus:
        bus.emit(ev.Step())
    with pytest.raises(KeyError):
        crash()


def test_a_sinks_calls_come_on_the_promised_threads_one_run_at_a_time(clock):
    calls = []

    class Probe(eventbus.Sink):
        event_types = (ev.Step,)

        def open(self):
            calls.append(("open", threading.current_thread()))

        def write(self, events, state):
            assert all(event.kind == "step" and event.run == state.run for event in events)
            calls.append((len(events), state.elapsed))

        def close(self):
            calls.append(("close", threading.current_thread()))

    with eventbus.Bus([Probe()], strict=True, clock=clock) as bus:
        for run in "abab":
            bus.emit(ev.Step(run=run, time=clock()))
        bus.flush()
        clock.advance(5)
        bus.flush()

    assert calls[0] == ("open", threading.current_thread())
    assert calls[1:-1] == [(1, 0)] * 4 + [(0, 5)] * 2
    assert calls[-1][0] == "close"
    assert calls[-1][1] is not threading.current_thread()


def test_min_interval_gathers_writes_until_the_end(recorder):
    sizes = []

    class Hourly(eventbus.Sink):
        min_interval = 3600

        def write(self, events, state):
            sizes.append(len(events))

    with eventbus.track(sinks=[Hourly(), recorder]) as run:
        wait_until(lambda: sizes)
        for step in (1, 2, 3):
            run.step()
            wait_until(lambda step=step: recorder.state and recorder.state.step == step)

    assert sizes == [1, 4]


def test_events_cannot_be_changed_but_can_be_pickled():
    event = ev.Step(metrics={"loss": 1})
    with pytest.raises(TypeError, match="read-only"):
        event.metrics.pop("loss")
    with pytest.raises(ValueError, match="frozen"):
        event.step = 2

    assert pickle.loads(pickle.dumps(event)) == event


def test_a_sink_that_cannot_open_warns_and_the_rest_work(recorder, warned):
    class NoServer(StuckSink):
        def open(self):
            raise ConnectionError("refused")

    eventbus.track(sinks=[NoServer(), recorder]).finish()

    assert kinds(recorder.events) == ["run_start", "run_end"]
    assert len(warned()) == 1


def test_no_thread_outlives_a_run():
    before = set(threading.enumerate())
    eventbus.track(sinks=["terminal", "jsonl", "tqdm"]).finish()

    wait_until(lambda: set(threading.enumerate()) <= before)


def test_a_run_leaves_the_multiprocessing_start_method_free():
    result = run_script("""
        import multiprocessing, eventbus
        with eventbus.track(sinks={"tqdm": {"live": True}}) as run:
            run.step(loss=1)
            run.bus.flush()
            multiprocessing.set_start_method("spawn")
    """)

    assert result.returncode == 0, result.stderr


def test_handlers_are_called_in_the_order_of_their_registration_whatever_they_ask_for():
    class Mine(ev.Step):
        pass

    order = []
    with eventbus.Bus([]) as bus:
        for number in range(30):
            bus.on(*[(), (ev.Step,), (Mine, ev.Step), (ev.Alert,)][number % 4])(lambda _, n=number: order.append(n))
        bus.emit(Mine())

    assert order == [number for number in range(30) if number % 4 != 3]


def test_a_flood_of_the_users_own_events_pushes_out_no_result(monkeypatch):
    class Mine(ev.Event):
        kind: str = "mine"

    monkeypatch.setattr(backlog, "CAPACITY_BYTES", 2**22)
    stuck = StuckSink()
    with eventbus.Bus([stuck]) as bus:
        bus.emit(ev.RunStart())
        stuck.entered.wait()
        for event in (ev.Alert(text="NaN"), ev.EvalEnd(split="val"), *[Mine()] * 20_000):
            bus.emit(event)
        bus.flush(0.5)
        stuck.release.set()

    assert kinds(stuck.events).count("mine") < 20_000
    assert {"alert", "eval_end"} <= set(kinds(stuck.events))


def test_a_slow_sink_holds_up_no_other_sinks_end_and_its_count_is_true(recorder, warned, monkeypatch):
    monkeypatch.setattr(backlog, "CAPACITY_BYTES", 2**20)
    monkeypatch.setattr(worker, "PATIENCE_SECONDS", 1000)
    stuck = StuckSink("wait")
    with eventbus.Bus([stuck, recorder], close_seconds=1) as bus:
        for step in range(3500):
            bus.emit(ev.Step(step=step))
        bus.emit(ev.RunEnd(status="finished"))
    stuck.release.set()

    assert (len(recorder.events), recorder.events[-1].kind) == (3501, "run_end")
    assert warned() == ["eventbus: StuckSink did not finish within 1 s, and missed 3,501 events"]


def test_closing_again_after_a_ctrl_c_does_not_wait_out_the_deadline():
    def interrupt(frame, event, _):
        if (event, frame.f_code.co_name) == ("return", "submit"):
            raise KeyboardInterrupt

    earlier = set(threading.enumerate())
    bus = eventbus.Bus([], close_seconds=1000)
    (dispatcher,) = [each for each in set(threading.enumerate()) - earlier if each.name == "eventbus-dispatcher"]
    sys.setprofile(interrupt)
    with pytest.raises(KeyboardInterrupt):
        bus.close()
    dispatcher.join()

    again = threading.Thread(target=bus.close, daemon=True)
    again.start()
    again.join(30)
    assert not again.is_alive()
