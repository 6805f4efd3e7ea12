"""Steps travel as rows. Every reader must get what it would have got from the events."""

import gc
import math
import tempfile

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from strategies import event, metrics, totals
from support import board_scalars, of_kind, run_script

import eventbus
from eventbus import events as ev
from eventbus._record.writing import encode
from eventbus._state.rows import Block, block_of
from eventbus._state.scores import MOST_NAMES
from eventbus.extending import Rows

rows = st.lists(
    event(ev.Step, metrics=metrics | st.just({"%b%": 1e21}), totals=totals) | event(ev.Log, metrics=metrics), min_size=1
)


@seed(4)
@settings(max_examples=100, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(rows)
def test_rows_give_the_same_lines_and_events(events):
    block = block_of(events)

    assert encode([block]) == encode(events) == encode(Block(block.layouts, block.data).events())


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


def test_a_sink_can_take_the_rows_themselves():
    class Sums(eventbus.Sink):
        takes_rows, event_types, total = True, (ev.Step,), 0

        def write(self, events, state):
            assert all(isinstance(each, Rows) for each in events)
            self.total += sum(
                sum(table.column(table.names.index("loss"))) for each in events for table in each.tables()
            )

    with eventbus.Bus([sink := Sums()], strict=True) as bus, eventbus.track(bus=bus) as run:
        for step in range(5000):
            run.step(loss=step)
            run.log(other=1)

    assert sink.total == sum(range(5000))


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


def test_a_metric_after_thousands_of_others_reaches_the_state_its_curve_and_a_rule(bus, recorder):
    many = {f"layer{n}/rms": 1.0 for n in range(3000)}
    with eventbus.track(bus=bus, alerts={"low": lambda state: state.latest["accuracy"] < 0.5}) as run:
        for _ in range(3):
            run.step(many, accuracy=0.1)
            bus.flush()

    assert [alert.rule for alert in of_kind(recorder.events, "alert")] == ["low"]
    assert "accuracy" in recorder.state.training_history


def test_names_that_never_repeat_do_not_grow_the_state_for_ever(bus, recorder):
    with eventbus.track(bus=bus) as run:
        for step in range(100):
            run.step({f"{step}/{n}": math.pi for n in range(500)}, loss=step)
            bus.flush()

    assert (len(recorder.state.training) < MOST_NAMES + 1000, recorder.state.training["loss"]) == (True, 99)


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
