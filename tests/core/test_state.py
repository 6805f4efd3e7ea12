import dataclasses
import itertools
import math
from string import ascii_letters

import pytest
from support import run_script, state_after

import eventbus
from eventbus import events as ev
from eventbus._state.history import MOST_BUCKETS


def test_a_resumed_run_starts_at_its_share_and_times_only_new_steps(bus, recorder, clock):
    with eventbus.track(bus=bus, start_step=900, total_steps=1000) as run:
        bus.flush()
        assert (recorder.state.fraction, recorder.state.rate) == (0.9, None)
        for _ in range(10):
            clock.advance(2)
            run.step()
        bus.flush()
        assert (recorder.state.rate, recorder.state.eta) == (0.5, 180)


@pytest.mark.parametrize("limit", [200, None])
def test_the_eta_counts_the_evaluations_to_come(bus, recorder, clock, limit):
    with eventbus.track(bus=bus, total_steps=limit) as run:
        for step in run.batches(itertools.count(1)):
            clock.advance(1)
            run.step()
            if step % 50 == 0:
                with run.evaluation():
                    clock.advance(30)
            if step == 70:
                break
        bus.flush()
        state = recorder.state

    assert (state.step, state.total_steps, state.rate) == (70, limit, 1)
    assert state.eta == (130 + 3 * 30 if limit else None)


def test_a_slow_first_step_does_not_colour_the_rate():
    steps = [ev.Step(step=n, time=600 + n) for n in range(1, 4)]

    assert state_after([ev.RunStart(time=0), *steps]).rate == 1


def test_the_rate_follows_a_change_of_pace():
    times = itertools.accumulate([0.1] * 5000 + [1.0] * 100)

    assert state_after([ev.Step(step=n, time=time) for n, time in enumerate(times, 1)]).rate == pytest.approx(1)


def test_a_wrong_total_never_gives_more_than_all():
    state = state_after([ev.RunStart(time=0, total_steps=2), *(ev.Step(step=n, time=n) for n in (1, 2, 3))])

    assert (state.fraction, state.eta) == (1, None)


@pytest.mark.parametrize(("mode", "best"), [("min", (0.2, 3)), ("max", (0.9, 5))])
def test_nonfinite_values_are_never_best(mode, best):
    values = [math.nan, 0.5, 0.2, -math.inf, 0.9, math.inf]
    results = [ev.EvalEnd(split="val", step=n, metrics={"score": value}) for n, value in enumerate(values, 1)]
    state = state_after([ev.RunStart(monitor="val/score", mode=mode), *results])

    assert (state.best.value, state.best.step) == best


def test_an_evaluation_of_the_training_split_is_its_own_series():
    state = state_after([ev.Step(step=1, metrics={"loss": 1}), ev.EvalEnd(step=1, split="train", metrics={"loss": 2})])

    assert state.latest == {"loss": 1, "train/loss": 2}


def test_history_is_bounded_and_keeps_spikes():
    odd = {3137: 50.0, 6000: -3.0, 7000: math.nan}
    state = state_after([ev.Step(step=n, metrics={"loss": odd.get(n, 1.0)}) for n in range(1, 10_001)])

    curve = state.training_history["loss"]
    assert MOST_BUCKETS / 2 <= len(curve) <= MOST_BUCKETS
    assert (min(b.low for b in curve), max(b.high for b in curve), sum(b.size for b in curve)) == (-3, 50, 9999)
    assert [b.step for b in curve if b.nonfinite is not None] == [7007]


def test_results_are_bounded_and_keep_the_best():
    state = state_after([ev.EvalEnd(step=n, split="val", metrics={"loss": abs(n - 7)}) for n in range(2000)])

    assert len(state.results) == 200
    assert (state.results[0].step, state.results[-1].step) == (7, 1999)


def test_a_resume_continues_its_runs_curves_without_their_later_steps(bus, recorder):
    for start, end, loss in ((0, 15, 2.0), (10, 20, 3.0)):
        with eventbus.track("job", bus=bus, id="a", start_step=start) as run:
            for step in range(start + 1, end + 1):
                run.step(loss=loss)
                if step % 5 == 0:
                    run.evaluated("val", loss=loss / step)

    assert [b.mean for b in recorder.state.training_history["loss"]] == [2.0] * 10 + [3.0] * 10
    assert recorder.state.best[:3] == ("val/loss", 0.15, 20)


def test_a_snapshot_cannot_be_changed():
    state = state_after([ev.Step(metrics={"loss": 1})])
    with pytest.raises(dataclasses.FrozenInstanceError):
        state.step = 3
    with pytest.raises(TypeError):
        state.training["loss"] = 3


def test_an_event_that_was_only_read_can_be_written_into_a_summary():
    result = run_script("""
        from eventbus import events as ev
        from eventbus._record.summaries import adapter_for, plain_json

        print(plain_json([adapter_for(ev.AnyEvent).validate_json('{"kind": "message", "text": "kept"}')]))
    """)

    assert '"text":"kept"' in result.stdout, result.stderr


def test_a_resume_has_as_much_room_for_curves_as_an_unbroken_run(recorder):
    own, layers = ({f"{start}{letter}": 1 for letter in ascii_letters} for start in ("m_", "layers/grad_norm/"))
    with eventbus.track(id="a", sinks=[]) as run:
        run.step(own | layers)
    with eventbus.track(id="a", sinks=[recorder], start_step=1) as run:
        run.step(own | {"new": 1} | layers)

    curves = set(recorder.state.training_history)
    assert (curves - set(layers), len(curves & set(layers))) == ({*own, "new"}, 16)
