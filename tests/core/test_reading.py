import json
import math
from collections import Counter
from pathlib import Path

import pytest
from support import FORMAT_1, kinds

import eventbus
from eventbus import events as ev
from eventbus._record import lines, reading, writing


def recorded(path=FORMAT_1):
    return [event.model_dump_json() for event in eventbus.read_events(path)]


def test_a_format_1_file_opens_whole(warned):
    """This file stays as it is for good."""
    written = [json.loads(line) for line in FORMAT_1.read_text(encoding="utf-8").splitlines()]
    read = list(map(json.loads, recorded()))

    assert Counter(each["kind"] for each in written) - Counter(each["kind"] for each in read) == {"heartbeat": 1}
    assert len({each["kind"] for each in read}) == 19
    for old, new in zip((each for each in written if each["kind"] != "heartbeat"), read, strict=True):
        assert {name: new[name] for name in old} == old
    assert warned() == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", " \n\n"])
def test_a_file_that_was_saved_again_reads_the_same(encoding, line_end, warned, monkeypatch):
    expected = recorded()
    monkeypatch.setattr(lines, "_CHUNK", 3)
    Path("saved").write_bytes(line_end.join(FORMAT_1.read_text(encoding="utf-8").splitlines()).encode(encoding))

    assert (recorded("saved"), warned()) == (expected, [])


def test_an_event_too_large_for_a_line_leaves_the_file_readable(monkeypatch):
    for module in (writing, reading):
        monkeypatch.setattr(module, "LONGEST_LINE", 1000)
    with eventbus.track(sinks="jsonl:run.jsonl", config={"text": "x" * 2000}) as run:
        run.step({str(n): n for n in range(500)})

    start, stand_in, _ = eventbus.read_events("run.jsonl")
    assert (start.config, stand_in.text) == ({"...": "too large to record"}, "a step event was too large to record")
    assert len(ev.Message(text="x" * 5_000_000).text) < 1_000_000


def test_an_idle_writer_leaves_heartbeats_that_are_no_events(clock, warned):
    with eventbus.Bus("jsonl:run.jsonl", clock=clock) as bus, eventbus.track(bus=bus):
        for seconds in (0, 2, 4, 2, 4):
            clock.advance(seconds)
            bus.flush()

    assert Path("run.jsonl").read_text().count('"heartbeat"') == 2
    assert (kinds(eventbus.read_events("run.jsonl")), warned()) == (["run_start", "run_end"], [])


def test_a_fresh_run_hides_nothing_and_names_do_not_collide():
    for value in (1, math.inf):
        with eventbus.track("job", sinks="jsonl:run.jsonl") as run:
            run.step(loss=value, step=9)
            run.evaluated("train", loss=5)
            run.step()

    rows = [{**row, "time": 0} for row in eventbus.read_metrics("run.jsonl")]
    assert [(row["run"], row["step"]) for row in rows] == [("job", 1), ("job", 2), ("job (2)", 1), ("job (2)", 2)]
    assert list(rows[2].items())[4:] == [("loss", math.inf), ("train/step", 9), ("train_eval/loss", 5)]


@pytest.mark.parametrize("config", ["mine.json", 3, ["mine.json"]])
def test_a_config_in_a_file_is_never_a_path_to_open(config, warned):
    Path("mine.json").write_text('{"note": "private"}')
    Path("theirs.jsonl").write_text(json.dumps({"kind": "run_start", "run": "a", "config": config}))

    assert list(eventbus.read_events("theirs.jsonl")) == []
    assert "line 1: skipped a line that is no valid event (config" in warned()[0]
