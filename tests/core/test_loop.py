import itertools
import logging

import pytest
from support import kinds, of_kind

import eventbus


def test_a_whole_run_gives_this_sequence(bus, recorder):
    with eventbus.track("toy", bus=bus) as run:
        for epoch in run.epochs(2):
            for loss in run.batches([4.0, 2.0]):
                run.step(loss=loss - epoch)
            with run.evaluation("val") as val:
                for size in val.batches([3, 1]):
                    val.add(loss=size, weight=size)
                val.set(f1=0.5)
        with run.prediction() as prediction:
            list(prediction.batches("a"))

    epoch = ["epoch_start", "step", "step", "eval_start", "eval_step", "eval_step", "eval_end", "epoch_end"]
    predicted = ["predict_start", "predict_step", "predict_end"]
    assert kinds(recorder.events) == ["run_start", *epoch, *epoch, *predicted, "run_end"]
    assert [(e.step, e.epoch) for e in of_kind(recorder.events, "step")] == [(1, 1), (2, 1), (3, 2), (4, 2)]
    assert [e.metrics for e in of_kind(recorder.events, "epoch_end")] == [{"loss": 3.0}, {"loss": 2.0}]
    assert val.metrics == of_kind(recorder.events, "eval_end")[-1].metrics == {"loss": 2.5, "f1": 0.5}
    state = recorder.state
    assert (state.status, state.step, state.total_steps, state.total_epochs) == ("finished", 4, 4, 2)


def test_micro_batches_average_into_the_next_step(bus, recorder):
    with eventbus.track(bus=bus) as run:
        for _ in run.epochs(3):
            for index, loss in enumerate(run.batches([1, 2, 3, 4, 5], accumulate=2), 1):
                run.add(loss=loss, weight=index)
                if index % 2 == 0 or index == 5:
                    run.step(lr=0.1)
            break
        run.add(loss=9)

    assert [e.metrics["loss"] for e in of_kind(recorder.events, "step")] == pytest.approx([5 / 3, 25 / 7, 5])
    assert of_kind(recorder.events, "log")[0].metrics == {"unfinished/loss": 9}
    assert recorder.state.total_steps == 9


def test_weight_is_reserved_as_a_keyword_only(bus, recorder):
    with eventbus.track(bus=bus) as run:
        run.add(loss=1, weight=3)
        run.step({"weight": 7}, loss=5, weight=1)
        with pytest.raises(TypeError, match="takes no weight"):
            run.log(weight=2)

    assert of_kind(recorder.events, "step")[0].metrics == {"loss": 2, "weight": 7}


def test_empty_and_badly_weighted_batches_do_not_spoil_a_mean(bus, warned):
    with eventbus.track(bus=bus) as run, run.evaluation() as val:
        val.add(loss=float("nan"), weight=0)
        val.add(loss=9, weight=-1)
        val.add(loss=2, weight=4)

    assert val.metrics == {"loss": 2}
    assert len(warned()) == 1


def test_an_epoch_ends_after_a_break(bus, recorder):
    with eventbus.track(bus=bus) as run:
        for _ in run.epochs(5):
            run.step(loss=1)
            break
        run.message("after")

    assert kinds(recorder.events) == ["run_start", "epoch_start", "step", "epoch_end", "message", "run_end"]


@pytest.mark.parametrize(
    ("arguments", "start", "start_step", "yielded", "numbered"),
    [
        (4, 2, 20, [2, 3], [3, 4]),
        (range(2, 4), 0, 20, [2, 3], [3, 4]),
        (range(1, 5), 0, 0, [1, 2, 3, 4], [1, 2, 3, 4]),
        (range(1, 5), 2, 20, [3, 4], [3, 4]),
    ],
)
def test_epochs_are_numbered_from_one(bus, recorder, arguments, start, start_step, yielded, numbered):
    with eventbus.track(bus=bus, start_step=start_step) as run:
        seen = []
        for epoch in run.epochs(arguments, start=start):
            seen.append(epoch)
            for _ in run.batches(range(10)):
                run.step()

    assert seen == yielded
    assert [e.epoch for e in of_kind(recorder.events, "epoch_start")] == numbered
    assert (recorder.state.step, recorder.state.total_steps, recorder.state.total_epochs) == (40, 40, 4)


def test_an_unsized_loader_reveals_its_length_after_one_epoch(bus, recorder):
    with eventbus.track(bus=bus) as run:
        totals = []
        for _ in run.epochs(3):
            for _ in run.batches(iter("abcd")):
                run.step()
            bus.flush()
            totals.append(recorder.state.total_steps)

    assert totals == [None, 12, 12]


def test_evaluations_that_are_empty_early_or_late_and_a_late_metric(bus, recorder):
    with eventbus.track(bus=bus, total_steps=60) as run:
        run.evaluated("val", loss=3)
        for step in range(1, 61):
            run.step({"loss": 1, "kl": step} if step >= 50 else {"loss": 1})
        with run.evaluation("val") as empty:
            list(empty.batches([]))
        run.evaluated("test", loss=2)

    assert empty.metrics == {}
    assert [(r.step, dict(r.metrics)) for r in recorder.state.results] == [(0, {"val/loss": 3}), (60, {"test/loss": 2})]
    assert recorder.state.best == ("val/loss", 3, 0, None)
    assert recorder.state.training_history["kl"][0].step == 50


def test_an_evaluation_that_raises_gives_no_result(bus, recorder):
    def train():
        with eventbus.track(bus=bus) as run, run.evaluation() as val:
            val.add(loss=0.001)
            raise KeyError("batch")

    with pytest.raises(KeyError):
        train()

    assert recorder.state.best is None
    assert (recorder.state.status, recorder.state.end.error.type) == ("failed", "KeyError")


def test_a_requested_stop_ends_as_stopped(bus, recorder):
    with eventbus.track(bus=bus, total_steps=100) as run:
        for step in itertools.count(1):
            run.step()
            if step == 3:
                run.request_stop()
            if run.should_stop:
                break

    assert (recorder.state.status, recorder.state.step) == ("stopped", 3)


def test_calls_after_the_end_warn_once_and_change_nothing(bus, recorder, warned):
    run = eventbus.track(bus=bus)
    run.finish(status="stopped")
    run.step(loss=1)
    run.message("late")
    run.finish()
    bus.flush()

    assert kinds(recorder.events) == ["run_start", "run_end"]
    assert len(warned()) == 1


def test_log_records_become_messages(bus, recorder):
    logger = logging.Logger("trainer")
    with eventbus.track(bus=bus) as run:
        logger.addHandler(eventbus.LogHandler(run, "INFO"))
        logger.debug("hidden")
        logger.critical("shard %d is bad", 3)

    assert [(e.level, e.text) for e in of_kind(recorder.events, "message")] == [("error", "shard 3 is bad")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mode": "best"}, "mode must be"),
        ({"total_steps": -1}, "total_steps must be at least 0"),
        ({"start_step": "3"}, "start_step must be a whole number"),
        ({"config": 3}, "config must be"),
        ({"rank": -1}, "rank must be"),
    ],
)
def test_bad_arguments_raise_before_anything_is_written(arguments, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        eventbus.track(sinks="jsonl", **arguments)

    assert not list(tmp_path.iterdir())


def test_only_rank_zero_reaches_the_sinks(bus, recorder):
    with eventbus.track(bus=bus, rank=1) as run, run.evaluation() as val:
        val.add(loss=2)

    assert val.metrics == {"loss": 2}
    assert recorder.events == []


def test_finish_in_finally_sees_the_exception_and_a_crash_ends_no_epoch(bus, recorder):
    def train():
        run = eventbus.track(bus=bus)
        try:
            for _ in run.epochs(2):
                raise RuntimeError("planted")
        finally:
            run.finish()

    try:
        train()
    except RuntimeError:
        eventbus.track(bus=bus).finish()  # a retry that began after it

    assert kinds(recorder.events) == ["run_start", "epoch_start", "run_end", "run_start", "run_end"]
    assert [end.status for end in of_kind(recorder.events, "run_end")] == ["failed", "finished"]


def test_a_monitor_may_be_spelled_as_the_frameworks_spell_it(bus, recorder):
    with eventbus.track(bus=bus, monitor="val_top_5", mode="max") as run:
        run.evaluated("val", loss=1, top_5=0.5)

    assert recorder.state.best[:2] == ("val/top_5", 0.5)


def test_a_value_that_never_differs_is_not_rounded_by_its_mean():
    with eventbus.track(sinks=[]) as run:
        run.step(lr=0.1, weight=3)
        for loss in (1, 1, 4):
            run.add(lr=0.1, loss=loss)
        run.step()
        with run.evaluation("val") as val:
            for weight in (3, 7, 3):
                val.add(share=0.1, weight=weight)

    first, second = eventbus.read_metrics("runs")
    assert (first["lr"], second["lr"], second["loss"], val.metrics) == (0.1, 0.1, 2, {"share": 0.1})
