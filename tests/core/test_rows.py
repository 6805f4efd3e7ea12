"""Steps travel as rows. Every reader must get what it would have got from the events."""

import math

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from strategies import event, metrics, totals
from support import of_kind

import eventbus
from eventbus import events as ev
from eventbus._record.writing import encode
from eventbus._state.figures import MOST_NAMES
from eventbus._state.rows import Block, block_of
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


def test_a_flat_out_loop_keeps_each_value_under_its_name_as_the_names_change(recorder, warned):
    def logged_at(step):
        if step % 3500 > 3490:
            return {"b": -step, "a": step / 2}
        return {"a": step, "b": "text" if step == 5000 else step % 2 == 0}

    with eventbus.track(sinks=[recorder], system=False, alerts=False) as run:
        for step in range(1, 8001):
            run.step(logged_at(step))

    expected = [(step, logged_at(step)) for step in range(1, 8001)]
    expected[4999] = 5000, {"a": 5000}
    assert [(each.step, each.metrics) for each in recorder.events if type(each) is ev.Step] == expected
    assert len(warned()) == 1
