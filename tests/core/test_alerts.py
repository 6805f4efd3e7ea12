import csv
import math
import random
import re
import sys
import threading
import time

import pytest
from alerting import alerts, steps
from support import ROOT, kinds, of_kind, wait_until

import eventbus
from eventbus import events as ev
from eventbus._monitor.options import BUILTIN
from eventbus._monitor.timing import Stall
from eventbus._state.rows import block_of


def findings(rule, events):
    events = list(events)
    items = [block_of(events)] if events[0].kind == "step" else events
    return list(BUILTIN[rule](BUILTIN[rule].Options()).observe(items))


def spikes(values):
    events = (ev.Step(step=step, metrics={"loss": value}) for step, value in enumerate(values, 1))
    return [(finding.level, finding.step) for finding in findings("spike", events)]


@pytest.mark.parametrize("name", ["loss", "d_loss", "grad_norm"])
def test_nonfinite_names_the_first_step_once_and_then_the_recovery(bus, recorder, clock, name):
    with eventbus.track(bus=bus) as run:
        steps(run, clock, 2, accuracy=math.nan)
        for _ in range(5):
            steps(run, clock, 1, **{name: math.nan})
            steps(run, clock, 1, **{name: 1})
        steps(run, clock, 9, **{name: 1})

    assert alerts(recorder) == [("nonfinite", "error", 3), ("nonfinite", "info", 21)]
    assert recorder.state.alerts[0].text == f"{name} became NaN at step 3"
    assert kinds(recorder.events)[-1] == "run_end"


def noisy(count, seed=0):
    generator = random.Random(seed)
    return [3 + generator.gauss(0, 0.1) for _ in range(count)]


def test_a_spike_is_one_incident():
    assert spikes([*noisy(300), 9, *noisy(100)]) == [("warning", 301), ("info", 311)]
    assert spikes([*noisy(300), *[9, 3, 12] * 50]) == [("warning", 301)]
    assert spikes([*noisy(300), *(3 * 1.05**n for n in range(200))])[0][0] == "warning"
    ragged = [random.Random(n).lognormvariate(-3, 1.5) for n in range(500)]
    assert (spikes([*ragged, 15, *ragged]), spikes([*ragged, *[15] * 5])) == ([], [("warning", 501)])


HEALTHY = {
    "decay": lambda r, n: 5 * n**-0.3 + r.gauss(0, 0.1),
    "heavy tails": lambda r, n: r.lognormvariate(0.5 - n / 1000, 1.5),
    "rare mistakes": lambda r, n: 2.3 * 0.98**n + (r.expovariate(0.7) if r.random() < 0.003 else r.random() * 1e-4),
    "warm restarts": lambda r, n: 1 + 0.4 * (1 - n % 1000 / 1000) + r.gauss(0, 0.02),
    "around zero": lambda r, n: math.sin(n / 150) + r.gauss(0, 0.3),
    "rising": lambda r, n: n / 500 + r.gauss(0, 0.1),
    "mixed tasks": lambda r, n: r.choice([0.5, 0.5, 0.5, 3]) + r.gauss(0, 0.05),
    "ramp": lambda r, n: n,
    "constant": lambda r, n: 0.0,
}


@pytest.mark.parametrize("curve", HEALTHY)
def test_noisy_healthy_curves_give_no_spike(curve):
    for generator in map(random.Random, range(5)):
        assert spikes(HEALTHY[curve](generator, step) for step in range(1, 5000)) == []


def test_a_pause_gives_one_stall_with_the_stack_and_one_recovery(bus, recorder, clock):
    with eventbus.track(bus=bus) as run:
        steps(run, clock, 100)
        for pause in (40, 15, 600):
            clock.advance(pause)
            bus.flush()
            assert len(alerts(recorder)) == (pause != 40)
        steps(run, clock, 100)

    assert alerts(recorder) == [("stall", "warning", 100), ("stall", "info", 101)]
    assert "no progress for 55.0s after step 100" in recorder.state.alerts[0].text
    assert "in test_a_pause_gives_one_stall" in recorder.state.alerts[0].text


def test_compiling_evaluating_saving_and_slow_steps_are_no_stall(bus, recorder, clock):
    def wait(seconds):
        clock.advance(seconds)
        bus.flush()

    with eventbus.track(bus=bus, alerts={"slowdown": False}) as run:
        wait(900)
        steps(run, clock, 100)
        with run.evaluation() as val:
            wait(120)
            for _ in val.batches(range(100)):
                wait(20)
        for seconds in (45, 80):
            steps(run, clock, 1)
            wait(seconds)
            run.checkpoint_saved("last.pt")
    with eventbus.track(bus=bus) as run:
        steps(run, clock, 5, seconds=120)
        wait(300)
    with eventbus.track(bus=bus, total_steps=5) as run:
        steps(run, clock, 5)
        wait(200)

    assert alerts(recorder) == []


def test_a_doubled_step_time_gives_one_alert_and_noise_gives_none(bus, recorder, clock):
    generator = random.Random(0)
    with eventbus.track(bus=bus) as run:
        for pace, count in ((1, 5000), (2, 2000), (1, 200)):
            for _ in range(count):
                steps(
                    run, clock, 1, seconds=pace * generator.lognormvariate(0, 0.3) + 20 * (generator.random() < 0.005)
                )

    (_, _, slowed), (_, _, recovered) = told = alerts(recorder)
    assert [each[:2] for each in told] == [("slowdown", "warning"), ("slowdown", "info")]
    assert (5000 < slowed < 5200, 7000 < recovered < 7200) == (True, True)


def test_room_running_out_is_told_once_and_a_full_cache_is_not():
    def gpu(used, reserved, peak):
        figures = {"gpu_memory_gib": used, "torch_reserved_gib": reserved, "torch_peak_gib": peak}
        return ev.SystemStats(metrics={**figures, "gpu_memory_total_gib": 80})

    samples = [gpu(80, 79, 60), gpu(80, 61, 60), gpu(80, 61, 60), gpu(77, 61, 60), gpu(80, 61, 60), gpu(62, 61, 60)]
    disks = [ev.SystemStats(metrics={"disk_free_gib": free}) for free in (9, 1.5, 2.5, 1, 9)]
    assert [finding.text for finding in findings("gpu_memory", samples) + findings("disk", disks)] == [
        "GPU memory is nearly full: 79.0 of 80.0 GiB",
        "GPU memory has room again: 61.0 of 80.0 GiB",
        "the disk for logs or checkpoints has only 1.5 GiB free",
        "the disk for logs or checkpoints again has 9.0 GiB free",
    ]


def test_a_cache_that_has_just_grown_and_tensorflows_reserve_are_no_alert(monkeypatch):
    full = {"gpu_memory_gib": 79, "gpu_memory_total_gib": 80}
    grown = [ev.SystemStats(metrics={**full, "torch_reserved_gib": size, "torch_peak_gib": 30}) for size in (30, 78)]
    monkeypatch.setitem(sys.modules, "tensorflow", None)

    assert findings("gpu_memory", [*grown, ev.SystemStats(metrics=full)]) == []


def test_a_function_is_a_rule_and_stopping_is_opt_in(bus, recorder):
    def overfits(state):
        assert threading.current_thread() is not threading.main_thread()
        return state.latest["val/loss"] > 2 * state.best.value and "the validation loss has doubled"

    for rules, stops in (([overfits], False), ({"overfits": {"check": overfits, "stop": True}}, True)):
        recorder.events.clear()
        with eventbus.track(bus=bus, alerts=rules) as run:
            for loss in (1, 3, 4, 1):
                run.step()
                run.evaluated("val", loss=loss)
                bus.flush()
            assert run.should_stop is stops
        assert alerts(recorder) == [("overfits", "warning", 2), ("overfits", "info", 4)]


def test_a_rule_that_raises_or_hangs_hurts_nothing(bus, recorder, warned):
    release = threading.Event()
    with eventbus.track(bus=bus, alerts=[lambda state: 1 / 0, lambda state: release.wait(60)]) as run:
        for _ in range(20_000):
            run.step(loss=1)
    release.set()

    assert (recorder.state.step, recorder.state.status) == (20_000, "finished")
    assert warned() == ["eventbus: alert rule 'rule_1' raised ZeroDivisionError: division by zero"]


@pytest.mark.parametrize("off", [False, {"nonfinite": False}])
def test_rules_can_be_turned_off(bus, recorder, off):
    with eventbus.track(bus=bus, alerts=off) as run:
        run.step(loss=math.nan)

    assert alerts(recorder) == []


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"stal": False}, "Did you mean 'stall'"),
        ({"stall": {"secs": 5}}, "Options: stop, seconds, factor"),
        ({"stall": {"seconds": -1}}, "greater than 0"),
        ("stall", "a mapping of rule to options"),
    ],
)
def test_a_mistake_in_the_rules_raises_before_training(given, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        eventbus.track(alerts=given)


@pytest.mark.parametrize("sink", ["tqdm", "terminal"])
def test_each_terminal_sink_shows_an_alert(sink, capfd):
    with eventbus.track(sinks=sink) as run:
        run.step(loss=math.inf)

    assert "loss became inf at step 1" in "".join(capfd.readouterr())


def test_a_healthy_t5_small_gives_no_alert(bus, recorder, clock):
    """The file has the steps of one run of examples/finetune_t5.py."""
    with eventbus.track(bus=bus) as run, (ROOT / "tests/data/t5-small-steps.csv").open() as file:
        for row in csv.DictReader(file):
            steps(run, clock, 1, **{name: float(value) for name, value in row.items()})

    assert (alerts(recorder), recorder.state.step) == ([], 150)


def test_quick_evaluation_batches_do_not_make_slow_steps_a_stall(bus, recorder, clock):
    with eventbus.track(bus=bus) as run:
        for _ in range(3):
            with run.evaluation() as val:
                for _ in val.batches(range(30)):
                    clock.advance(1)
            for _ in range(4):
                clock.advance(60)
                bus.flush()
                run.step()

    assert alerts(recorder) == []


def test_silence_counts_from_when_the_last_rank_ended_its_evaluation():
    stall = Stall(Stall.Options())
    steps = block_of([ev.Step(time=step, step=step) for step in range(1, 11)])
    result = ev.EvalEnd(time=11, step=10, split="val", seconds=601, lag_seconds=600)

    assert list(stall.observe([steps, result, ev.EpochStart(time=11, step=10, epoch=2)])) == []

    assert [len(list(stall.check(now, str))) for now in (611 + 49, 611 + 51)] == [0, 1]


def test_one_hung_save_does_not_hide_later_stalls(bus, recorder, clock):
    with eventbus.track(bus=bus) as run:
        for seconds in (3600, 1, 1, 1, 1):
            steps(run, clock, 10)
            clock.advance(seconds)
            bus.flush()
            run.checkpoint_saved("last.pt")
        clock.advance(60)
        bus.flush()

    assert alerts(recorder) == [("stall", "warning", 10), ("stall", "info", 10), ("stall", "warning", 50)]


def test_bookkeeping_is_no_loss(bus, recorder):
    with eventbus.track(bus=bus) as run:
        for loss in (1, math.nan):
            run.step(loss=loss, best_loss=math.inf)

    assert [alert.text for alert in recorder.state.alerts] == ["loss became NaN at step 2"]


def test_a_slow_rule_does_not_cost_the_end(recorder):
    with (
        eventbus.Bus([recorder], close_seconds=3) as bus,
        eventbus.track(bus=bus, alerts=[lambda state: threading.Event().wait(0.09)]) as run,
    ):
        for _ in range(150):
            run.evaluated("val", loss=1)

    assert recorder.state.status == "finished"


@pytest.mark.parametrize("jump", [3600, -3600])
def test_a_wall_clock_that_is_set_is_no_stall_and_hides_none(recorder, jump):
    shift = 0
    with (
        eventbus.Bus([recorder], clock=lambda: time.time() + shift) as bus,
        eventbus.track(bus=bus, alerts={"stall": {"seconds": 0.5}}) as run,
    ):
        for _ in range(6):
            run.step(loss=1)
            bus.flush()
        shift = jump
        text = wait_until(lambda: of_kind(recorder.events, "alert"))[0].text

    assert re.match(r"no progress for [\d.]+s after step 6", text)
