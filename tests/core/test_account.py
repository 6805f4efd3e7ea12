"""Where the time went. The clock moves only when a test moves it."""

import random
import time
from itertools import pairwise
from pathlib import Path

import pytest
from accounts import on_replay, on_the_page, parts
from recorded import Job
from support import Clock, copy_of_released, of_kind, state_after, wait_until

import eventbus
from eventbus import events as ev
from eventbus._browse.listing import Listing
from eventbus._state.ledger import Ledger
from eventbus._state.rows import block_of
from eventbus._view import cell, time_spent
from eventbus.sinks.apprise import messages
from eventbus.sinks.discord import embeds
from eventbus.sinks.terminal import lines


@pytest.fixture
def clock():
    return Clock(float(int(time.time()) - 10**6))


@pytest.fixture
def track(bus):
    return lambda **options: eventbus.track("job", bus=bus, folder="runs", **{"id": "7", "system": False, **options})


def train(run, clock, count, wait=1, work=2):
    def loader():
        for batch in range(count):
            clock.advance(wait)
            yield batch

    for _ in run.batches(loader()):
        clock.advance(work)
        run.step(loss=1.0)


def save(run, clock, seconds):
    run.begin_checkpoint()
    clock.advance(seconds)
    run.checkpoint_saved("last.pt")


def remarks(account):
    return time_spent.told(account).remarks


def remove_summaries():
    for path in Path("runs").rglob("*.summary.json"):
        path.unlink()


@pytest.mark.parametrize(("gap", "evaluation", "rate"), [(9 + 2, 1 + 9, 1 / 2), (3, 1 + 3, 3 / 4)])
def test_the_wait_for_a_larger_shard_is_evaluation_as_far_as_it_holds_rank_zero_up(gap, evaluation, rate):
    events = (
        ev.RunStart(time=0, world_size=2),
        ev.Step(time=2, step=1),
        ev.Step(time=4, step=2),
        ev.EvalStart(time=4, step=2, split="val"),
        ev.EvalEnd(time=5, step=2, split="val", metrics={"loss": 1}, seconds=10, lag_seconds=9),
        ev.EpochStart(time=5, step=2, epoch=2),
        ev.Step(time=5 + gap, step=3),
        ev.Step(time=7 + gap, step=4),
        ev.RunEnd(time=7 + gap, step=4, status="finished"),
    )

    state = state_after(events)

    spent = {use: seconds for use, seconds in state._account.seconds.items() if seconds}
    assert spent == {"starting": 2, "evaluation": evaluation, "steps": 5 + gap - evaluation}
    assert state.rate == rate


def test_a_requeued_run_has_one_account_everywhere(track, bus, recorder, clock):
    began = clock()
    run = track()
    clock.advance(30)
    train(run, clock, 10)
    with run.evaluation() as val:
        for _ in val.batches(range(4)):
            clock.advance(2)
    save(run, clock, 5)
    train(run, clock, 6)
    clock.advance(200)
    bus.flush()
    train(run, clock, 1, wait=0, work=3)
    run.finish("interrupted")
    clock.advance(600)
    with track(start_step=10) as run:
        clock.advance(20)
        train(run, clock, 20)
        clock.advance(4)

    new_steps = 9 + 6 + 13
    expected = {"starting": 33 + 23, "steps": 2 * new_steps, "data": new_steps, "evaluation": 8, "checkpoints": 5}
    expected |= {"stalls": 203, "repeated": 6 * 3, "between": 600, "unassigned": 4}
    assert sum(expected.values()) == clock() - began
    state = recorder.state
    assert expected == parts(state._account)
    assert state._account == on_replay() == on_the_page()
    remove_summaries()
    assert state._account == on_replay() == on_the_page()

    sentence = "The largest avoidable part was the time between attempts: 10m 00s, or 61% of the time."
    assert lines.summary(state.end, state, 100, unicode=False)[-1].endswith(sentence)
    assert embeds.ending(state)["fields"][-1]["value"].endswith(sentence)
    assert messages.ending([], [], state, with_chart=False).lines[-1] == sentence
    assert sentence in cell.render(state, None)["text/html"]


def test_what_was_not_measured_is_said_and_not_guessed(track, recorder, clock):
    with track(alerts=False) as run:
        for seconds in (1, 2, 2, 2, 3600, 2):
            clock.advance(seconds)
            run.step(loss=1.0)
        clock.advance(7)
        run.checkpoint_saved("last.pt")
        clock.advance(9)
        run.evaluated("val", loss=0.5)

    assert parts(recorder.state._account) == {"starting": 1, "steps": 8, "unassigned": 3616}
    assert remarks(recorder.state._account) == [
        "Waiting for data was not measured.",
        "The length of 1 checkpoint is not known.",
        "The length of 1 evaluation is not known.",
        "No avoidable part that was measured took as much as 1% of the time.",
    ]


@pytest.mark.parametrize(("alerts", "use"), [(True, "stalls"), (False, "data")])
def test_a_hung_loader_is_counted_once(alerts, use, track, bus, recorder, clock):
    def hung():
        clock.advance(300)
        bus.flush()
        yield 0

    with track(alerts=alerts) as run:
        train(run, clock, 11)
        for _ in run.batches(hung()):
            run.step(loss=1.0)
        train(run, clock, 10)

    expected = {"starting": 3, "steps": 40, "data": 20}
    assert parts(recorder.state._account) == {**expected, use: expected.get(use, 0) + 300}


def test_a_run_that_is_still_going_has_its_waits_from_the_system_figures(track, bus, recorder, clock):
    with track(system=0.01) as run:
        train(run, clock, 11)
        wait_until(
            lambda: bus.flush() and any(e.data_wait_seconds == 10 for e in of_kind(recorder.events, "system_stats"))
        )
        bus.flush()
        assert on_the_page().seconds["data"] == 10

    summary = "\n".join(lines.summary(recorder.state.end, recorder.state, 100, unicode=False))
    assert "waiting for data 10.0s (30%)" in summary
    assert "data wait" not in summary


def test_a_killed_attempt_counts_until_its_last_sign_of_life():
    first = Job("job", id="7").steps([1.0] * 11).add(ev.Checkpoint, path="a", seconds=0, data_wait_seconds=4)
    first.steps([1.0] * 20).beat(first.time + 5)
    assert parts(on_the_page()) == {"starting": 1, "steps": 26, "data": 4, "unassigned": 5}
    assert remarks(on_the_page())[0] == "Waiting for data was not measured for 20.0s of the steps."

    Job("job", id="7", step=11, began=first.time + 105).end("failed")
    third = Job("job", id="7", step=11, began=first.time + 205).steps([1.0] * 30)
    third.add(ev.Alert, rule="stall", text="no progress").beat(third.time + 90)
    expected = {"starting": 2, "steps": 36, "data": 4, "unassigned": 5, "repeated": 19, "between": 200, "stalls": 90}
    assert parts(on_the_page()) == expected
    assert parts(on_replay()) == expected


@pytest.mark.parametrize("behind", [5, 3600])
def test_attempts_that_overlap_by_their_clocks_count_in_full(behind, track, recorder, clock):
    with track() as run:
        train(run, clock, 10)
    clock.advance(-behind)
    with track(start_step=10) as run:
        train(run, clock, 10)

    account = recorder.state._account
    assert (account.total, account.overlap_seconds) == (60, behind)
    assert "or their clocks disagree" in remarks(account)[0]
    assert account == on_replay() == on_the_page()


def test_a_later_test_and_a_branch_have_accounts_of_their_own(track, bus, recorder, clock):
    with track(total_steps=20) as run:
        train(run, clock, 10)
        lineage = run._session.lineage
    trained = recorder.state._account
    clock.advance(86_400)
    with track(start_step=10, total_steps=20) as run, run.evaluation("test"):
        clock.advance(40)
    assert parts(recorder.state._account) == {"evaluation": 40}
    assert on_the_page() == trained

    options = eventbus.extending.RunOptions(name="job", bus=bus, folder="runs")
    session = eventbus.Session(options, start_step=5, follows=[lineage])
    with eventbus.Run(session) as run:
        train(run, clock, 10)
    assert session.start.parent == "7"
    assert parts(recorder.state._account) == {"starting": 3, "steps": 18, "data": 9}
    assert remarks(recorder.state._account)[0] == "The time up to step 5 is not included."
    assert recorder.state._account == on_the_page()


def test_a_resume_that_learns_its_step_late_has_the_same_account(track, recorder, clock):
    with track() as run:
        train(run, clock, 10)
    clock.advance(50)
    with track() as run:
        for step in range(6, 16):
            clock.advance(3)
            run.record({"loss": 1.0}, step)

    assert parts(recorder.state._account) == {"starting": 6, "steps": 33, "data": 9, "repeated": 12, "between": 50}
    assert recorder.state._account == on_replay() == on_the_page()


@pytest.mark.parametrize("name", ["requeued.jsonl", "killed.jsonl", "every-kind.jsonl", "trainer.jsonl"])
def test_released_files_add_up(name):
    for entry in Listing([Path(copy_of_released(name))]).refresh():
        assert entry.account.total - entry.account.seconds["between"] == pytest.approx(entry.seconds)


@pytest.mark.parametrize("seed", range(10))
def test_it_does_not_matter_how_steps_are_cut_into_blocks(seed):
    chance, now, steps = random.Random(seed), 0, []
    for step in range(1, 200):
        now += chance.choice([1] * 30 + [7, 55, 900])
        steps.append(ev.Step(step=step, time=now))
    reached, cuts = chance.randrange(250), [0, *sorted(chance.sample(range(1, 199), 25)), 199]
    one_by_one, in_blocks = Ledger(0, reached), Ledger(0, reached)
    for each in steps:
        one_by_one.apply(each)
    for start, end in pairwise(cuts):
        in_blocks.apply(block_of(steps[start:end]))

    assert in_blocks == one_by_one
    assert sum(in_blocks.seconds.values()) == now


@pytest.mark.parametrize(("work", "shown"), [(0.01, []), (0.5, ["starting 0.50s (10%)  steps 4.5s (90%)"])])
def test_a_short_run_gets_at_most_one_line(work, shown, track, recorder, clock):
    with track() as run:
        train(run, clock, 10, wait=0, work=work)

    summary = lines.summary(recorder.state.end, recorder.state, 80, unicode=False)
    assert [line.rpartition("\x1b[0m")[2] for line in summary[3:]] == shown


def test_what_a_slow_rank_has_cost_is_taken_out_of_the_steps(track, clock, recorder):
    with track() as run:
        train(run, clock, 11)
        run._session.emit(ev.SystemStats, metrics={"straggler_seconds": 15})

    assert parts(recorder.state._account) == {"starting": 3, "steps": 5, "data": 10, "stragglers": 15}
    assert "was waiting for a slow rank: 15.0s, or 45%" in remarks(recorder.state._account)[-1]
