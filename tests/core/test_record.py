"""`record`, and what decides the best."""

import pytest
from support import of_kind, state_after

import eventbus
from eventbus import events as ev


def test_record_moves_forward_or_adds_to_an_earlier_step(recorder):
    with eventbus.track("job", sinks=["jsonl:run.jsonl", recorder]) as run:
        run.record({"lr": 1}, step=0)
        run.record({"train/loss": 5})
        run.record({"train/loss": 4, "val": {"loss": 3}, "test/a/b": 2}, step=10)
        run.record({"loss": 3})
        run.record({"late": 7, "eval/f1": 8}, step=10)
        run.record({"later": 9}, step=5)
        run.record({"same": 6}, step=11)

    rows = {row.pop("step"): row for row in eventbus.read_metrics("run.jsonl")}
    assert {step: dict(list(row.items())[3:]) for step, row in rows.items()} == {
        0: {"lr": 1},
        1: {"loss": 5},
        5: {"later": 9},
        10: {"loss": 4, "late": 7, "eval/f1": 8, "val/loss": 3, "test/a/b": 2},
        11: {"loss": 3, "same": 6},
    }
    assert (len(eventbus.read_metrics("run.jsonl")), recorder.state.step) == (5, 11)
    assert [(e.split, e.step) for e in of_kind(recorder.events, "eval_end")] == [
        ("val", 10),
        ("test", 10),
        ("eval", 10),
    ]


def test_step_as_a_keyword_stays_a_metric_and_points_to_record_once(bus, recorder, warned):
    with eventbus.track(bus=bus) as run:
        run.log(loss=1, step=50)
        run.step(step=60)

    assert (recorder.state.step, recorder.state.latest["step"]) == (1, 60)
    assert ["run.record(" in text for text in warned()] == [True]


@pytest.mark.parametrize(
    ("monitor", "mode"),
    [
        ("val/accuracy", "max"),
        ("eval_rewards/mean", "max"),
        ("acc1", "max"),
        ("val/loss", "min"),
        ("reward_loss", "min"),
        ("wer", "min"),
    ],
)
def test_with_no_mode_the_name_decides(bus, recorder, monitor, mode):
    eventbus.track(bus=bus, monitor=monitor).finish()
    eventbus.track(bus=bus, monitor=monitor, mode="min").finish()

    assert [start.mode for start in of_kind(recorder.events, "run_start")] == [mode, "min"]


@pytest.mark.parametrize(("other", "best"), [({"loss": 3}, "val/loss"), ({"f1": 3}, None), (None, "train_subset/loss")])
def test_by_default_best_follows_training_data_only_if_there_is_nothing_else(other, best):
    results = [ev.EvalEnd(split="train_subset", metrics={"loss": 1}), ev.EvalEnd(split="val", metrics=other or {})]
    state = state_after([ev.RunStart(), *results, results[0]])

    assert (state.best and state.best.name) == best


@pytest.mark.parametrize(("monitor", "warns"), [("val/acuracy", True), ("val_accuracy", False), ("loss", False)])
def test_a_monitor_that_never_comes_warns_early_with_the_near_names(bus, warned, monitor, warns):
    with eventbus.track(bus=bus, monitor=monitor) as run:
        run.step(loss=1)
        run.evaluated("test", f1=1)
        run.evaluated("val", accuracy=1)
        run.step(loss=1)
        bus.flush()
        assert ["nearest names are val/accuracy" in text for text in warned()] == [True] * warns


def test_totals_follow_epochs_that_differ_in_length(bus, recorder):
    with eventbus.track(bus=bus) as run:
        for epoch in run.epochs(3):
            for _ in run.batches(n for n in range(10 * (epoch + 1))):
                run.step()

    assert [start.totals.steps for start in of_kind(recorder.events, "epoch_start")] == [None, 30, 50]
