import pickle
import sys
from pathlib import Path

import pytest

import eventbus
from eventbus._bus.registry import make_sinks
from eventbus.testing import Recorder


def test_names_targets_options_and_the_environment_combine(monkeypatch):
    monkeypatch.setenv("EVENTBUS_SINKS", "jsonl:a.jsonl, jsonl:b:c.jsonl,terminal")
    sinks = make_sinks(["auto", "jsonl:a.jsonl", {"terminal": {"progress_seconds": 5}}])

    assert [(type(sink).__name__, sink.path) for sink in sinks] == [
        ("JsonlSink", Path("a.jsonl")),
        ("TerminalSink", None),
        ("JsonlSink", Path("b:c.jsonl")),
    ]
    assert pickle.loads(pickle.dumps(sinks)) == sinks


def test_the_default_writes_no_file(tmp_path, capsys):
    eventbus.track("quiet").finish()

    assert "quiet finished" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("sinks", "message"),
    [
        ("tensorbord", "Did you mean 'tensorboard'"),
        ({"tqdm": {"refresh": 1}}, "unknown option 'refresh'. Did you mean 'refresh_seconds'"),
        ({"tqdm": {"refresh_seconds": "soon"}}, "refresh_seconds: Input should be a valid number"),
        ({"tqdm": {"format": "{speed}"}}, "the fields are name, epoch"),
        ("tqdm:file", "takes no target"),
        ([Recorder], "Sink instance"),
    ],
)
def test_mistakes_say_how_to_mend_them(sinks, message):
    with pytest.raises((ValueError, TypeError), match=message):
        eventbus.track(sinks=sinks)


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(ImportError, match=r"needs tensorboardX.*\[tensorboard\]"):
        eventbus.track(sinks="tensorboard")


def test_a_registered_sink_gets_its_target_and_options():
    @eventbus.register_sink("labelled")
    class Labelled(Recorder):
        def __init__(self, label, *, size=1):
            self.arguments = label, size

    assert make_sinks({"labelled:x": {"size": 2}})[0].arguments == ("x", 2)


def test_an_entry_point_adds_a_name(tmp_path, monkeypatch):
    info = tmp_path / "plugin-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[eventbus.sinks]\nplugged = eventbus.testing:Recorder\n")
    monkeypatch.syspath_prepend(tmp_path)

    assert isinstance(make_sinks("plugged")[0], Recorder)
