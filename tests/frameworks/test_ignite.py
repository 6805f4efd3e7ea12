"""The Ignite adapter in the page on extending, installed as the page says."""

import re
import sys

import pytest
import torch
from ignite.engine import Engine, Events, create_supervised_trainer
from support import ROOT

import eventbus
from eventbus import events as ev
from eventbus.testing import Recorder

DATA = [(torch.full((4, 2), float(number)), torch.ones(4, 1)) for number in range(3)]


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    (code,) = [each for each in re.findall(r"^```python\n(.*?)^```", page, re.M | re.S) if "ignite" in each]
    group, name, target = re.search(r'^\[project.entry-points."(.+)"\]\n"(.+)" = "(.+)"', page, re.M).groups()
    info = tmp_path / "eventbus_ignite-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: eventbus-ignite\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    (tmp_path / "eventbus_ignite.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("eventbus_ignite", None)


def trainer():
    model = torch.nn.Linear(2, 1)
    return create_supervised_trainer(model, torch.optim.SGD(model.parameters(), 0.01), torch.nn.MSELoss())


def steps_of(recorder):
    return [(each.step, each.epoch, each.metrics["loss"]) for each in recorder.events if isinstance(each, ev.Step)]


@pytest.mark.parametrize("done", [0, 3])
def test_the_steps_are_the_engines_own(done):
    engine, recorder, own = trainer(), Recorder(), []
    engine.load_state_dict({"iteration": done, "epoch_length": 3, "max_epochs": 2})
    engine.add_event_handler(
        Events.ITERATION_COMPLETED,
        lambda: own.append((engine.state.iteration, engine.state.epoch, engine.state.output)),
    )
    eventbus.attach(engine, [recorder], name="ignited")

    assert engine.run(DATA).iteration == 6

    assert len(own) == 6 - done
    assert steps_of(recorder) == own
    assert (recorder.state.name, recorder.state.status, recorder.state.total_steps) == ("ignited", "finished", 6)


def test_a_crash_is_reported_and_raised():
    engine, recorder = Engine(lambda engine, batch: 1 / batch), Recorder()
    eventbus.attach(engine, [recorder])

    with pytest.raises(ZeroDivisionError):
        engine.run([2, 1, 0])

    assert (recorder.state.status, recorder.state.step) == ("failed", 2)
    assert recorder.state.end.error.type == "ZeroDivisionError"


def test_a_stop_request_ends_the_engine():
    engine, recorder = trainer(), Recorder()
    adapter = eventbus.attach(engine, [recorder])
    engine.add_event_handler(Events.ITERATION_STARTED(once=2), lambda: adapter.session.request_stop())

    assert engine.run(DATA, max_epochs=5).iteration == 2
    assert recorder.state.status == "stopped"
