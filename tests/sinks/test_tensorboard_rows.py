"""Steps reach TensorBoard as rows."""

import gc
import tempfile

from support import board_scalars, run_script

import eventbus
from eventbus import events as ev
from eventbus._state.rows import Block


def test_tensorboard_reads_every_row_across_changes_of_names_and_of_the_steps_width():
    steps = [*range(120, 135), 2**14 - 1, 2**14, 2**21, 2**62]
    with tempfile.TemporaryDirectory() as folder:
        with eventbus.Bus(f"tensorboard:{folder}", strict=True) as bus:
            for step in steps:
                bus.emit(ev.Step(step=step, metrics={"loss": step % 7, **({"é" * 100: 1} if step % 2 else {})}))
                bus.emit(ev.Log(step=step, metrics={}))
        scalars = board_scalars(folder)

    assert scalars["train/loss"] == [(step, step % 7) for step in steps]
    assert [step for step, _ in scalars["train/" + "é" * 100]] == [step for step in steps if step % 2]


def test_steps_to_the_built_in_sinks_become_no_objects(monkeypatch):
    monkeypatch.setattr(Block, "events", None)
    with (
        eventbus.Bus(["tqdm", "terminal", "jsonl", "tensorboard"], strict=True) as bus,
        eventbus.track("a", bus=bus) as run,
    ):
        bus.on(ev.Alert)(print)
        bus.flush()
        before = gc.get_stats()[1]["collections"]
        for step in range(50_000):
            run.step(loss=0.5, accuracy=step)
        bus.flush()
        assert gc.get_stats()[1]["collections"] - before < 10

    assert len(eventbus.read_metrics("runs/a.jsonl")) == 50_000


def test_tensorboard_brings_no_torch_and_leaves_tensorboardx_usable():
    result = run_script("""
        import sys, eventbus
        with eventbus.track(sinks="tensorboard:board") as run:
            run.step(loss=1)
        assert "torch" not in sys.modules
        import tensorboardX
        with tensorboardX.SummaryWriter("theirs") as writer:
            writer.add_scalar("x", 2, 1)
    """)

    assert (board_scalars("board"), board_scalars("theirs")) == ({"train/loss": [(1, 1)]}, {"x": [(1, 2)]}), (
        result.stderr
    )
