import os
from pathlib import Path

from support import board_scalars, load_board

import eventbus


def train(start, end, value):
    with eventbus.track("job", sinks="tensorboard", start_step=start) as run:
        for _ in range(start, end):
            run.step(loss=value)


def test_tags_steps_and_true_wall_times(clock):
    with eventbus.Bus("tensorboard:board", strict=True, clock=clock) as bus, eventbus.track(bus=bus) as run:
        run.step(loss=1)
        clock.advance(60)
        run.step(loss=2)
        run.log(lr=0.5)
        run.evaluated("val", loss=3)
        run.evaluated("train", loss=4)

    assert board_scalars("board") == {
        "train/loss": [(1, 1), (2, 2)],
        "train/lr": [(2, 0.5)],
        "val/loss": [(2, 3)],
        "train_eval/loss": [(2, 4)],
    }
    assert [point.wall_time for point in load_board("board").Scalars("train/loss")] == [clock() - 60, clock()]


def test_many_metrics_share_one_file_and_keep_their_names():
    with eventbus.track(sinks="tensorboard:board") as run:
        run.step({"acc@5": 1, "acc#5": 2})
        run.bus.flush()
        descriptors = len(os.listdir("/dev/fd"))
        run.step({f"layer/{n}": n for n in range(200)})
        run.bus.flush()
        assert len(os.listdir("/dev/fd")) <= descriptors

    scalars = board_scalars("board")
    assert len(list(Path("board").rglob("*"))) == 1
    assert (len(scalars), scalars["train/acc@5"], scalars["train/acc#5"]) == (202, [(1, 1)], [(1, 2)])


def test_a_resume_replaces_the_overlap_and_a_fresh_run_hides_nothing():
    train(0, 150, 1)
    train(100, 200, 2)
    train(0, 30, 3)
    train(20, 40, 4)

    assert board_scalars("runs/job")["train/loss"] == [(n, 1 if n <= 100 else 2) for n in range(1, 201)]
    assert board_scalars("runs/job/run-2")["train/loss"] == [(n, 3 if n <= 20 else 4) for n in range(1, 41)]


def test_values_past_float32_do_not_break_the_file():
    with eventbus.Bus("tensorboard:board", strict=True) as bus, eventbus.track(bus=bus) as run:
        run.step(huge=1e300, fine=1)

    assert board_scalars("board") == {"train/huge": [(1, float("inf"))], "train/fine": [(1, 1)]}
