import math
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from strategies import any_event
from support import kinds

import eventbus


class SaneState(eventbus.Sink):
    def write(self, events, state):
        assert state.fraction is None or 0 <= state.fraction <= 1
        assert state.eta is None or 0 <= state.eta < math.inf
        assert state.rate is None or 0 < state.rate < math.inf
        assert state.best is None or math.isfinite(state.best.value)
        assert state.elapsed >= 0


@seed(2)
@settings(max_examples=50, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(any_event(), st.booleans()), min_size=1, max_size=25))
def test_the_state_and_every_sink_take_events_in_any_order(script):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "run.jsonl")
        sinks = [SaneState(), "terminal", {"tqdm": {"live": True}}, f"jsonl:{file}", f"tensorboard:{folder}"]
        with eventbus.Bus(sinks, strict=True) as bus:
            for event, flush in script:
                bus.emit(event)
                if flush:
                    bus.flush()

        assert kinds(eventbus.read_events(file)) == [event.kind for event, _ in script]
