import csv
import itertools
import json
import math
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import openpyxl
import pytest
import yaml
from fake_discord import WEBHOOK_URL
from recorded import Job
from support import FORMAT_1, board_scalars, load_board

import eventbus
from eventbus._cli import formats
from eventbus._cli.main import main
from eventbus._cli.play import replay

COMMANDS = ["replay", "watch", "report", "runs", "export -o out.csv"]


def cli(line):
    return main(line.split())


def test_replay_loses_nothing_and_keeps_the_times(capfd):
    assert cli(f"replay {FORMAT_1} --sinks jsonl:copy.jsonl,tensorboard:board terminal") == 0

    original = [line for line in FORMAT_1.read_bytes().splitlines() if b"heartbeat" not in line]
    assert Path("copy.jsonl").read_bytes().splitlines() == original
    assert [step for step, _ in board_scalars("board")["train/loss"]] == [1, 2, 3, 4, 5, 6]
    assert load_board("board").Scalars("train/loss")[0].wall_time == 1_800_000_001
    assert re.search("naïve failed at step 5/6 .* naïve finished at step 6/6", " ".join(capfd.readouterr().out.split()))


def test_replay_waits_for_a_sink_that_would_drop_and_ends_a_run_that_died(monkeypatch):
    from eventbus._bus import backlog

    class Slow(eventbus.Sink):
        min_interval, steps = 0.05, 0

        def write(self, events, state):
            self.steps += sum(event.kind == "step" for event in events)
            self.state = state

    with eventbus.track(sinks="jsonl:run.jsonl") as run:
        for _ in range(20_000):
            run.step(loss=1)
    Path("run.jsonl").write_bytes(Path("run.jsonl").read_bytes()[:-20])
    monkeypatch.setattr(backlog, "CAPACITY_BYTES", 100_000)
    replay([Path("run.jsonl")], [slow := Slow()])

    assert (slow.steps, slow.state.status, slow.state.end.error.type) == (20_000, "unknown", "NoRunEnd")


def test_replay_reaches_discord(discord_server):
    assert cli(f"replay {FORMAT_1} --sinks discord:{WEBHOOK_URL}") == 0
    assert (len(discord_server.titled("naïve failed")), len(discord_server.titled("naïve finished"))) == (2, 2)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"step,loss\n" * 9, "is not an event file"),
        (b'{"loss": 1}\n' * 9, "is not an event file"),
        (bytes(range(256)) * 9, "is not an event file"),
        (b'{"kind":"run_start","run":"a","format":2,"name":{"new":1}}\n', "has format 2"),
        (b'{"kind":"run_start","run":"a"}\n' + b"x" * 5000, "line 2: it is over 0 MiB long"),
    ],
    ids=range(5),
)
def test_a_bad_file_gets_one_line_that_names_the_cause(command, content, cause, capfd, monkeypatch):
    for module in ("lines", "decoding"):
        monkeypatch.setattr(f"eventbus._record.{module}.LONGEST_LINE", 4000)
    Path("bad").write_bytes(content)
    Path("out.csv").write_text("kept")

    assert cli(f"{command} bad") == 2
    (message,) = capfd.readouterr().err.splitlines()
    assert cause in message
    assert (sorted(os.listdir()), Path("out.csv").read_text()) == (["bad", "out.csv"], "kept")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("replay nowhere", "nowhere: No such file"),
        ("replay empty", "holds no events"),
        ("report empty", "holds no events"),
        ("export empty -o out.csv", "holds no events"),
        ("runs nowhere", "nowhere: No such file"),
        ("runs --sort nme", "Did you mean 'name'?"),
        ("runs --where lr", "a condition looks like"),
        ("runs --status runing", "Did you mean 'running'?"),
        ("export --format xlsx", "needs a file"),
        ("watch runs --sinks jsonl:runs/copy.jsonl", "cannot be both read and written"),
        ("export runs -o out.txt", "must end in one of .csv"),
        ("export runs -o runs/job-a/attempt-1.jsonl", "is also an input"),
        ("replay runs/job-a/attempt-1.jsonl --sinks jsonl", "cannot be both read and written"),
        ("replay a --sinks terminal:runs/job-a/attempt-1.jsonl", "cannot be both read and written"),
        ("watch --sinks jsonl", "cannot be both read and written"),
        ("watch --sinks ,", "names no sink"),
        ("export jbo", "no run in runs is called that"),
        ("replay runs --sinks jsonl:empty/x", "empty"),
        ("watch runs --sinks discord", "set DISCORD_WEBHOOK_URL"),
    ],
)
def test_a_mistake_is_refused_and_nothing_is_lost(line, cause, capfd):
    eventbus.track("job", id="a", sinks=[]).finish()
    before = {file: file.read_bytes() for file in Path("runs").rglob("*.jsonl")}
    Path("empty").touch()

    assert (cli(line), cause in capfd.readouterr().err) == (2, True)
    assert {file: file.read_bytes() for file in Path("runs").rglob("*.jsonl")} == before


def read_back(path):
    if path.suffix == ".xlsx":
        sheets = [list(sheet.iter_rows()) for sheet in openpyxl.load_workbook(path)]
        assert not any(cell.data_type == "f" for sheet in sheets for row in sheet for cell in row)
        return [{n.value: c.value for n, c in zip(s[0], row, strict=False)} for s in sheets for row in s[1:]]
    with path.open(encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            return list(csv.DictReader(file))
        if path.suffix == ".jsonl":
            return [json.loads(line, parse_constant=pytest.fail) for line in file]
        return json.load(file, parse_constant=pytest.fail) if path.suffix == ".json" else yaml.safe_load(file)


@pytest.mark.parametrize("suffix", ["csv", "json", "jsonl", "yaml", "xlsx"])
def test_export_keeps_values_apart_and_names_as_text(suffix, monkeypatch):
    monkeypatch.setattr(formats, "_SHEET_ROWS", 3)
    with eventbus.track("=cmd()", sinks="jsonl:run.jsonl") as run:
        for value in (1e-9, math.nan, math.inf, -math.inf):
            run.step({"=1+1": value, "é\x07": 2})
        run.evaluated("val", loss=3)

    assert cli(f"export run.jsonl -o new/out.{suffix}") == 0
    rows, quote = read_back(Path(f"new/out.{suffix}")), "'" * (suffix == "csv")
    assert [str(float(row[f"{quote}=1+1"])) for row in rows] == ["1e-09", "nan", "inf", "-inf"]
    assert [(row["run"], int(row["step"])) for row in rows] == [(f"{quote}=cmd()", step) for step in (1, 2, 3, 4)]
    assert (rows[0].get("val/loss") or None, float(rows[3]["val/loss"])) == (None, 3)


def two_runs_and_a_stray_file():
    for rate in (0.1, 0.2):
        with eventbus.track("job", id=str(rate), sinks="jsonl:runs/sweep/", config={"lr": rate, "note": "=1"}) as run:
            run.step(loss=rate)
    Path("runs/data.jsonl").write_text('{"text": "no event"}\n' * 9)
    Path("runs/empty.jsonl").touch()


def test_export_takes_a_folder_and_writes_settings_and_status_to_standard_output(capfd, warned):
    two_runs_and_a_stray_file()

    assert cli("export --config") == 0
    rows = list(csv.DictReader(capfd.readouterr().out.splitlines()))
    assert [[row[name] for name in ("run", "id", "status", "config/lr", "config/note", "loss")] for row in rows] == [
        ["job", "0.1", "finished", "0.1", "'=1", "0.1"],
        ["job (2)", "0.2", "finished", "0.2", "'=1", "0.2"],
    ]
    assert cli("export runs/sweep -o - --format json") == 0
    assert json.loads(capfd.readouterr().out) == eventbus.read_metrics(*Path("runs/sweep").iterdir())


@pytest.mark.parametrize("command", ["replay runs", "watch", "report", "runs", "export -o out.csv"])
def test_every_command_takes_a_folder_and_names_the_file_that_it_skips(command, warned):
    two_runs_and_a_stray_file()

    assert cli(command) == 0
    assert ["runs/data.jsonl is not an event file" in warning for warning in warned()] == [True]


def test_export_has_superseded_steps_only_if_asked(capfd):
    for start, loss in ((0, 1), (1, 2)):
        with eventbus.track("job", id="a", sinks=[], start_step=start) as run:
            run.step(loss=loss), run.step(loss=loss)

    def exported(flag, *columns):
        assert cli(f"export --format json {flag}") == 0
        return [tuple(row.get(name) for name in columns) for row in json.loads(capfd.readouterr().out)]

    assert exported("", "step", "loss", "superseded") == [(1, 1, None), (2, 2, None), (3, 2, None)]
    assert exported("--superseded", "step", "loss", "attempt", "superseded") == [
        (1, 1, 1, False),
        (2, 1, 1, True),
        (2, 2, 2, False),
        (3, 2, 2, False),
    ]


@pytest.mark.parametrize("command", ["runs", "export", "watch", "replay a", "export job"])
def test_the_commands_read_the_folder_in_the_variable(command, monkeypatch, capfd):
    Job("other", id="a").steps([1]).end()
    Job("job", "elsewhere/job.jsonl", id="a").steps([1]).end()
    monkeypatch.setenv("EVENTBUS_DIR", "elsewhere")

    assert cli(command) == 0
    output, errors = capfd.readouterr()
    assert ("job" in output, "other" in output, errors) == (True, False, "")


@pytest.mark.parametrize(("flag", "variable"), [("", "here"), ("--folder here", "elsewhere")])
def test_stop_looks_in_the_folder_of_its_flag_and_else_the_variable(flag, variable, monkeypatch):
    monkeypatch.setenv("EVENTBUS_DIR", variable)
    with eventbus.track("job", sinks=[], folder="here") as run:
        assert (cli(f"stop job {flag}"), run.should_stop) == (0, True)


def printed_ids(capfd):
    """The ids in the table and in the JSON of `eventbus runs`, by the run's step."""
    assert cli("runs") == cli("runs --format json") == 0
    table, _, rest = capfd.readouterr().out.partition("[")
    ids = {row["step"]: {row["id"]} for row in json.loads(f"[{rest}")}
    for id, step in re.findall(r"job +(\S+) +[a-z]+ +(\d+)", table):
        ids[int(step)].add(id)
    return ids


IDS = [None, "7", "7", "sweep/lr=0.1"]


def test_every_command_takes_every_id_that_is_printed(capfd):
    for steps, id in enumerate(IDS, 1):
        Job("job", began=time.time() - 1000 + 100 * steps, **({"id": id} if id else {})).steps([1] * steps).end()
    ids = printed_ids(capfd)
    assert [len(ids[steps]) for steps in (1, 2, 3, 4)] == [2, 1, 1, 1]

    for steps, id in [(key, each) for key in ids for each in ids[key]]:
        assert cli(f"runs --format json --name {id}") == 0
        assert [row["step"] for row in json.loads(capfd.readouterr().out)] == [steps]
        assert cli(f"export {id} --format json") == 0
        assert len(json.loads(capfd.readouterr().out)) == steps
        for command in ("replay", "watch"):
            assert cli(f"{command} {id}") == 0
            output, errors = capfd.readouterr()
            assert (re.findall(r"finished at step (\d+)", output), errors) == ([str(steps)], "")
        assert cli(f"report {id}") == 0


def test_stop_takes_every_id_that_is_printed(capfd):
    with eventbus.Bus([]) as bus:
        runs = [eventbus.track("job", bus=bus, id=id) for id in IDS]
        for steps, run in enumerate(runs, 1):
            run.record({"loss": 1}, step=1)
            run.record({"loss": 1}, step=steps)
            bus.flush()
        ids = printed_ids(capfd)
        assert cli("stop job") == 2
        ids[1].add(capfd.readouterr().err.partition("give an id: ")[2].split()[0])
        for steps, run in enumerate(runs, 1):
            assert not run.should_stop
            assert {cli(f"stop {id}") for id in ids[steps]} == {0}
            assert run.should_stop
            run.finish()


def test_sinks_lists_options_and_what_is_lacking(capfd, monkeypatch):
    monkeypatch.setitem(sys.modules, "crc32c", None)

    assert cli("sinks") == 0
    listing = {part.partition(":")[0]: part for part in capfd.readouterr().out.split("\n\n")}
    assert "not ready: set DISCORD_WEBHOOK_URL" in listing["discord"]
    assert "not ready: the tensorboard sink needs crc32c" in listing["tensorboard"]
    assert re.search(r"\n  ready\n +refresh_seconds=1.0 +time between redraws", listing["tqdm"])


@pytest.mark.parametrize(("flag", "shown"), [("--help", "replay"), ("--version", f"eventbus {eventbus.__version__}")])
def test_help_and_version(flag, shown):
    result = subprocess.run([sys.executable, "-m", "eventbus", flag], capture_output=True, text=True, check=True)

    assert shown in result.stdout


def test_long_work_shows_progress_as_plain_lines_in_a_log(monkeypatch, capfd):
    monkeypatch.setattr("eventbus._cli.files.monotonic", itertools.count(step=20).__next__)

    assert cli(f"export {FORMAT_1} -o out.csv") == 0
    shares = list(map(int, re.findall(r"exporting +(\d+)%\|[^\r]*?\n", capfd.readouterr().err)))
    assert (shares == sorted(shares), shares[0] <= 50, shares[-1]) == (True, True, 100)
