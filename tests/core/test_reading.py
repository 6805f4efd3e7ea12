import itertools
import json
import math
import uuid
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from recorded import Job
from support import FORMAT_1, kinds

import eventbus
from eventbus import events as ev
from eventbus._cli.main import main
from eventbus._record import decoding, lines, writing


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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", " \n\n"])
def test_a_file_that_was_saved_again_reads_the_same(encoding, line_end, warned, monkeypatch):
    expected = recorded()
    monkeypatch.setattr(lines, "_CHUNK_BYTES", 3)
    Path("saved").write_bytes(line_end.join(FORMAT_1.read_text(encoding="utf-8").splitlines()).encode(encoding))

    assert (recorded("saved"), warned()) == (expected, [])


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_another_encoding_gets_a_message_that_says_so(encoding, capsys):
    Path("saved.jsonl").write_bytes(FORMAT_1.read_text(encoding="utf-8").encode(encoding))

    assert main(["export", "saved.jsonl"]) == 2
    assert ["UTF-8" in each for each in capsys.readouterr()] == [False, True]


def test_a_start_that_follows_a_torn_line_counts_and_one_inside_a_config_does_not(warned):
    first = Job("first", "all.jsonl", config={"last": {"kind": "run_start"}}).steps([1]).append(b'{"kind":"step","t')
    Job("second", first.path).steps([2]).append(b"a stray print\n")

    assert [(row["run"], row["loss"]) for row in eventbus.read_metrics(first.path)] == [("first", 1), ("second", 2)]
    assert [text.split(": ")[1] for text in warned()] == ["all.jsonl, line 3", "all.jsonl, line 5"]


def test_an_event_too_large_for_a_line_leaves_the_file_readable(monkeypatch):
    for module in (writing, decoding):
        monkeypatch.setattr(module, "LONGEST_LINE", 1000)
    with eventbus.track(sinks="jsonl:run.jsonl", config={"text": "x" * 2000}) as run:
        run.step({str(n): n for n in range(500)})

    start, stand_in, _ = eventbus.read_events("run.jsonl")
    assert (start.config, stand_in.text) == ({"...": "too large to record"}, "a step event was too large to record")
    assert len(ev.Message(text="x" * 1_100_000).text) < 1_000_000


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


def test_a_name_that_comes_again_at_one_step_gets_another_row():
    with eventbus.track(sinks=[]) as run:
        run.step(loss=1)
        run.log(loss=2, lr=3)
        for split, accuracy in (("val", 4), ("val", 4), ("val", 5), ("test", 6)):
            run.evaluated(split, acc=accuracy)
        run.step(loss=7)
        run.record({"loss": 8}, step=1)

    assert [(row["step"], dict(list(row.items())[4:])) for row in eventbus.read_metrics("runs")] == [
        (1, {"loss": 1}),
        (1, {"loss": 2, "lr": 3, "val/acc": 4}),
        (1, {"val/acc": 4}),
        (1, {"val/acc": 5, "test/acc": 6, "loss": 8}),
        (2, {"loss": 7}),
    ]


NAMES = st.sampled_from(["loss", "val/loss", "time", "train/time", "run", "attempt", "superseded"])
CALLS = st.tuples(st.sampled_from(["step", "log", "late", "val", "train", "predict", "resume"]), st.sets(NAMES))


@seed(6)
@settings(max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(CALLS, max_size=20))
def test_no_value_that_was_logged_is_missing(calls):
    job, numbers = Job("job", f"{uuid.uuid4()}.jsonl", id="a").steps([{}]), itertools.count()
    for call, names in calls:
        metrics = {name: next(numbers) for name in sorted(names)}
        if call == "resume":
            job = Job("job", job.path, id="a", step=max(1, job.step - 1), began=job.time + 600).steps([metrics])
        elif call == "step":
            job.steps([metrics])
        elif call in ("log", "late"):
            step = job.step - 1 if call == "late" else job.step
            job.append(writing.encode([ev.Log(run=job.run, time=job.time, step=step, metrics=metrics)]))
        else:
            job.add(ev.PredictEnd if call == "predict" else ev.EvalEnd, split=call, metrics=metrics)

    values = [value for row in eventbus.read_metrics(job.path, superseded=True) for value in list(row.values())[6:]]
    assert sorted(values) == list(range(next(numbers)))


def test_superseded_steps_are_given_only_on_request(capfd):
    first = Job("job", id="a").steps([1, 2, 3]).result(loss=4)
    Job("job", id="a", step=1, began=first.time + 600).steps([5]).end()

    assert [(row["step"], row["loss"], len(row)) for row in eventbus.read_metrics("runs")] == [(1, 1, 5), (2, 5, 5)]
    rows = eventbus.read_metrics("runs", superseded=True)
    assert [(row["attempt"], row["step"], row["superseded"], row["loss"], row.get("val/loss")) for row in rows] == [
        (1, 1, False, 1, None),
        (1, 2, True, 2, None),
        (1, 3, True, 3, 4),
        (2, 2, False, 5, None),
    ]
    assert main(["export", "--superseded", "--format", "json"]) == 0
    assert json.loads(capfd.readouterr().out) == rows


def test_a_target_that_readers_would_take_for_gzipped_is_refused():
    with pytest.raises(ValueError, match="plain text"):
        eventbus.track(sinks="jsonl:run.jsonl.gz")


@pytest.mark.parametrize("config", ["mine.json", 3, ["mine.json"]])
def test_a_config_in_a_file_is_never_a_path_to_open(config, warned):
    Path("mine.json").write_text('{"note": "private"}')
    Path("theirs.jsonl").write_text(json.dumps({"kind": "run_start", "run": "a", "config": config}))

    assert list(eventbus.read_events("theirs.jsonl")) == []
    assert "line 1: skipped a line that is no valid event (config" in warned()[0]
