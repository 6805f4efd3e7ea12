"""Every view shows the same metrics first, under the same names."""

import re
from pathlib import Path

import pytest
from support import board_scalars, state_after

import eventbus
from eventbus import events as ev
from eventbus._view import cell, curves, ranking
from eventbus._view.axes import value_axis
from eventbus.sinks.apprise import messages
from eventbus.sinks.discord import embeds

GRPO = ["num_tokens", *(f"completions/{name}_length" for name in ("mean", "min", "max")), "kl", "loss", "reward"]


def headings(path):
    return [line.split()[3:-1] for line in Path(path).read_text().splitlines() if " split " in line]


def test_shown_then_monitored_then_losses_then_the_rest():
    names = ["lr", "Loss_D", "train_loss", "eval_runtime", "reward", "kl", "best_loss"]
    state = state_after([ev.RunStart(monitor="reward", show=("k*",)), ev.Step(metrics=dict.fromkeys(names, 1))])

    assert ranking.ranked(names, state) == ["kl", "reward", "train_loss", "Loss_D", "lr", "best_loss"]


def test_every_view_leads_with_the_monitored_metric():
    events = [ev.RunStart(monitor="eval/reward", mode="max")]
    for step in (1, 2):
        metrics = dict.fromkeys(GRPO, step)
        events += [ev.Step(step=step, metrics=metrics), ev.EvalEnd(step=step, split="eval", metrics=metrics)]
    state = state_after([*events, ev.RunEnd(step=2, status="finished")])

    assert [line.name for line in curves.leading_charts(state)[0]] == ["reward", "eval/reward"]
    assert [line.name for line in curves.leading_lines(state)] == ["eval/reward", "loss"]
    assert re.search("loss</th><th [^>]*>eval/reward<", cell.render(state, None)["text/html"])
    assert embeds.live(state)["fields"][0]["value"].startswith("```\neval/reward")
    assert "Latest: eval/reward=2, loss=2" in "".join(messages.ending([], [], state, with_chart=False).lines)


@pytest.mark.parametrize(
    ("metrics", "columns"),
    [(["D_x", "Loss_D", "Loss_G"], ["Loss_D", "Loss_G"]), (["reward"], ["reward"]), (["train/loss"], ["loss"])],
)
def test_an_epoch_always_has_a_metric_and_says_that_it_is_a_mean(metrics, columns):
    with eventbus.track(sinks="terminal:log") as run:
        for _ in run.epochs(1):
            run.step(dict.fromkeys(metrics, 1))

    assert headings("log") == [columns]
    assert "train mean" in Path("log").read_text()


def test_a_monitored_metric_that_comes_late_takes_a_column():
    with eventbus.track(sinks="terminal:log", monitor="test/score") as run:
        for _ in run.epochs(1):
            run.evaluated("val", {f"class_{n}_recall": n for n in range(12)})
            run.evaluated("test", score=1)

    assert headings("log")[-1][0] == "score"


def test_train_always_means_the_steps_own_metrics(recorder):
    with eventbus.track(sinks=["tensorboard:board", "terminal:log", recorder], system=False) as run:
        run.step({"train/loss": 1, "train/lr": 2, "lr": 3})
        run.evaluated("train", loss=4)

    scalars = {tag: points[0][1] for tag, points in board_scalars("board").items()}
    assert scalars == {"train/loss": 1, "train/lr": 2, "train/lr_2": 3, "train_eval/loss": 4}
    assert re.search("last +train_eval/loss=4  train/loss=1", Path("log").read_text())
    assert recorder.state.results[0].training_loss == 1


def test_a_monitor_may_be_written_as_tensorboard_shows_it(recorder):
    with eventbus.track(sinks=recorder, monitor="train/loss") as run:
        run.step(loss=1)

    assert recorder.state.best.value == 1


@pytest.mark.parametrize("values", [[0.001], [0.9999, 0.99995], [-1e-7, -3e-7], [1e300, -1e300], [0.0], [12345.6] * 2])
def test_an_axis_has_room_for_its_values_and_ticks_that_differ(values):
    axis = value_axis(values)
    ticks = axis.ticks()

    assert len(ticks) >= 2
    assert all(float(label) == pytest.approx(value, rel=1e-6) for label, value in ticks.items())
    assert all(0.04 < share < 0.96 for share in axis.placed(values, 0, 1))
    assert (axis.low > 0) == (min(values) > 0)
