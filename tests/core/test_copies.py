"""Whatever is done to a record's files, every reader gives each run whole, and once."""

import gzip
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from recorded import Job
from support import Clock, saved

import eventbus
from eventbus import events as ev
from eventbus._cli.main import main
from eventbus._record import lines
from eventbus._record.catalog import Catalog
from eventbus._record.cursor import Cursor
from eventbus._record.writing import encode
from eventbus._state.rows import unpacked

FIRST, SECOND = Path("runs/job-a/attempt-1.jsonl"), Path("runs/job-a/attempt-2.jsonl")
SUMMARIES = [file.with_suffix(".summary.json") for file in (FIRST, SECOND)]
LOSSES = [(step, 100.0 + step) for step in range(1, 21)] + [(step, 200.0 + step) for step in range(21, 51)]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A run that failed at step 30, and was resumed from step 20. The resume repeats its lowest result."""
    folder, clock = tmp_path_factory.mktemp("original"), Clock(1_700_000_000.0)
    with pytest.MonkeyPatch.context() as patch, eventbus.Bus([], strict=True, clock=clock) as bus:
        patch.chdir(tmp_path_factory.mktemp("project"))
        for base, start, end, status in ((100, 0, 30, "failed"), (200, 20, 50, "finished")):
            options = {"id": "a", "start_step": start, "config": {"lr": 1}, "system": False, "alerts": False}
            run = eventbus.track("job", bus=bus, folder=folder, **options)
            for step in range(start + 1, end + 1):
                clock.advance(0.5)
                run.step(loss=base + step)
                clock.advance(0.25)
                if step % 5 == 0:
                    run.evaluated("val", loss=base + abs(step - 25))
                clock.advance(0.25)
                if step % 10 == 0:
                    run.checkpoint_saved(saved(f"{step}.pt"))
                    bus.flush()
            run.finish(status)
            bus.flush()
    return folder


@pytest.fixture
def whole(original, monkeypatch):
    """Puts the record in `runs`, and gives what the readers make of it."""
    monkeypatch.setattr(lines, "_CHUNK_BYTES", 700)
    shutil.copytree(original, "runs")
    return views()


def views():
    listed = [{**row, "file": None} for row in eventbus.read_runs()]
    assert main(["replay", "runs", "--sinks", "jsonl:replayed"]) == 0
    replayed = list(eventbus.read_events("replayed"))
    os.unlink("replayed")
    return listed, eventbus.read_metrics("runs"), eventbus.read_metrics("runs", superseded=True), replayed


def write(path, lines):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(gzip.compress(b"".join(lines)) if str(path).endswith(".gz") else b"".join(lines))


def test_the_record_as_it_was_written(whole):
    (listed,), rows, all_rows, replayed = whole

    figures = [listed[key] for key in ("status", "step", "attempts", "best", "best_step", "best_checkpoint", "seconds")]
    assert figures == ["finished", 50, 2, 105, 20, "20.pt", 60]
    assert [(row["step"], row["loss"]) for row in rows] == LOSSES
    assert [(row["attempt"], row["step"]) for row in all_rows if row["superseded"]] == [(1, n) for n in range(21, 31)]
    assert [event.step for event in replayed if event.kind == "step"] == [*range(1, 31), *range(21, 51)]


# Each takes the lines of an event file, and gives the files that replace it. "{}" stands for its path.
CHANGES = {
    "copied": lambda lines: {"{}": lines, "{}.1": lines, "runs/backup/{name}": lines},
    "a stale copy": lambda lines: {"{}": lines, "runs/a/{name}": lines[:9], "runs/z/{name}": lines[:20]},
    "a stale copy with a torn line": lambda lines: {"{}": lines, "runs/a/{name}": [*lines[:9], lines[9][:40]]},
    "the original is the stale one": lambda lines: {"{}": lines[:9], "runs/z/{name}": lines},
    "appended to itself": lambda lines: {"{}": lines + lines},
    "appended to a stale copy": lambda lines: {"{}": lines[:20] + lines},
    "appended to a torn copy": lambda lines: {"{}": [*lines[:20], lines[20][:40], *lines]},
    "moved": lambda lines: {"runs/elsewhere/{name}": lines},
    "moved while it was written": lambda lines: {"runs/z/{name}": lines[:15], "{}": lines[:1] + lines[15:]},
    "rotated": lambda lines: {"{}.2.gz": lines[:9], "{}.1": lines[:1] + lines[9:25], "{}": lines[:1] + lines[25:]},
    "rotated by date": lambda lines: {"{}-20260101.gz": lines[:9], "{}": lines[:1] + lines[9:]},
    "cut": lambda lines: {"runs/c/{name}": lines[:9], "runs/b/{name}": lines[9:25], "runs/a/{name}": lines[25:]},
    "cut before its end": lambda lines: {"{}": lines[:-1], "runs/a/{name}": lines[-1:]},
    "cut after its start": lambda lines: {"{}": lines[:1], "runs/a/{name}": lines[1:]},
    "cut into parts that overlap": lambda lines: {"{}": lines[:25], "runs/a/{name}": lines[9:]},
    "cut, and kept whole too": lambda lines: {"{}": lines, "runs/a/{name}": lines[:9], "runs/b/{name}": lines[9:]},
    "gzipped": lambda lines: {"{}.gz": lines},
    "gzipped and kept": lambda lines: {"{}": lines, "{}.gz": lines},
}


@pytest.mark.parametrize("change", CHANGES)
def test_copies_and_parts_give_the_whole_run_once(whole, change, warned):
    for file in (FIRST, SECOND):
        files = CHANGES[change](file.read_bytes().splitlines(keepends=True))
        file.unlink()
        for path, content in files.items():
            write(path.format(file, name=file.name), content)

    assert views() == whole
    assert [text for text in warned() if "torn" not in change or "skipped a torn line" not in text] == []


def test_listing_a_gzipped_file_of_many_runs_leaves_no_unpacked_copy():
    for number in range(6):
        Job(f"job{number}", "all.jsonl").steps([1, 2]).end()
    write("packed/all.jsonl.gz", [Path("all.jsonl").read_bytes()])
    Path("scratch").mkdir()

    program = "import gc; gc.disable(); from eventbus._cli.main import main; main(['runs', 'packed'])"
    command = [sys.executable, "-c", program]
    table = subprocess.run(command, env={**os.environ, "TMPDIR": "scratch"}, capture_output=True, check=True).stdout

    assert (table.count(b"finished"), os.listdir("scratch")) == (6, [])


@pytest.mark.parametrize("read", range(2, 7))
@pytest.mark.parametrize("cut", range(1, 6))
def test_a_follower_gets_each_event_once_wherever_its_file_is_split(read, cut):
    start = ev.RunStart(run="a", time=1)
    steps = [ev.Step(run="a", time=step + 1, step=step, metrics={"loss": step}) for step in (1, 2, 3)]
    results = [ev.EvalEnd(run="a", time=time, step=3, split="val", metrics={"loss": 1}) for time in (5, 6)]
    written = [f"{each.model_dump_json()}\n" for each in (start, *steps, *results)]
    Path("runs").mkdir()
    Path("runs/a.jsonl").write_text("".join(written[:read]))
    catalog, cursor, heard = Catalog(["runs"]), Cursor(), []

    def follow():
        catalog.refresh(fully=True)
        heard.extend(unpacked(cursor.items(catalog.known.attempts[0])))

    follow()
    Path("runs/a.jsonl.1").write_text("".join(written[:cut]))
    Path("runs/a.jsonl").write_text("".join(written[cut:]))
    follow()

    assert heard == [*steps, *results]


def test_no_cut_or_copy_loses_a_step_behind_a_remark_from_another_thread():
    job = Job("job", "whole.jsonl")
    for _ in range(3):
        job.steps([1, 2], seconds=2)
        for kind, lead, fields in ((ev.SystemStats, 2.5, {"metrics": {}}), (ev.Alert, 2.75, {"text": "look"})):
            job.append(encode([kind(run=job.run, time=job.time + lead, step=job.step, **fields)]))
    start, *rest = job.path.read_bytes().splitlines(keepends=True)

    for cut, form in itertools.product(range(len(rest) + 1), ("rotated", "cut", "copied")):
        write("runs/b.jsonl", [start, *rest[:cut]])
        write("runs/a.jsonl", {"rotated": [start, *rest[cut:]], "cut": rest[cut:], "copied": [start, *rest]}[form])
        catalog = Catalog(["runs"])
        catalog.refresh()

        assert encode(Cursor().items(catalog.runs[0].main)) == b"".join(rest), (cut, form)


@pytest.mark.parametrize("name", ["damaged.jsonl.gz", "cut.jsonl.gz", "loop", "lost.jsonl", "lost", "data.jsonl"])
def test_what_cannot_be_read_is_named_and_skipped(whole, name, warned):
    path = Path("runs", name)
    if name == "damaged.jsonl.gz":
        path.write_bytes(gzip.compress(b"x" * 999)[:12] + b"\xff" * 99)
    elif name == "cut.jsonl.gz":
        path.write_bytes(gzip.compress(Job("other", "other.jsonl").steps(range(99)).path.read_bytes())[:-99])
    elif name == "data.jsonl":
        path.write_text("".join(json.dumps({"text": "a cat", "kind": "animal"}) + "\n" for _ in range(99)))
    else:
        path.symlink_to(name if name == "loop" else "../gone")

    assert views() == whole
    assert [text.startswith(f"eventbus: skipped {path}") for text in warned()] == [True] * 4


@pytest.mark.parametrize("fault", ["deleted", "empty", "cut", "zeroed", "not ours", "edited", "swapped", "no curves"])
def test_a_summary_that_cannot_be_used_changes_no_figure(whole, fault, warned):
    stored = [path.read_bytes() for path in SUMMARIES]
    for path, data, other in zip(SUMMARIES, stored, reversed(stored), strict=True):
        path.unlink()
        damaged = {
            "empty": b"",
            "cut": data[:300],
            "zeroed": data[:300] + bytes(512) + data[812:],
            "not ours": b'{"parts": 3}',
            "edited": data.replace(b"105.0", b"-1.0"),
            "swapped": other,
            "no curves": data[:-50],
        }
        if fault != "deleted":
            path.write_bytes(damaged[fault])

    assert (views(), warned()) == (whole, [])


def test_a_stale_summary_changes_no_figure():
    with eventbus.track("job", id="a", sinks=[]) as run:
        run.step(loss=5)
        run.evaluated("val", loss=5)
        run.checkpoint_saved("1.pt")
        run.bus.flush()
        stale = SUMMARIES[0].read_bytes()
        run.step(loss=2)
        run.evaluated("val", loss=2)
    expected = views()
    assert SUMMARIES[0].read_bytes() != stale
    SUMMARIES[0].write_bytes(stale)

    assert (views(), expected[0][0]["best"]) == (expected, 2)


def test_a_summary_does_not_speak_for_a_file_that_has_taken_its_files_place(whole):
    FIRST.unlink()
    SECOND.unlink()
    Job("other", FIRST).steps(range(500)).end("stopped")

    assert [(row["name"], row["status"], row["step"]) for row in eventbus.read_runs()] == [("other", "stopped", 500)]


def test_a_summary_does_not_speak_for_steps_that_its_file_has_lost(whole):
    write(SECOND, SECOND.read_bytes().splitlines(keepends=True)[:4])
    (row,) = eventbus.read_runs()

    assert (row["step"], row["last/loss"], eventbus.read_metrics("runs")[-1]["step"]) == (23, 223, 23)


def test_a_summary_does_not_speak_for_an_attempt_that_has_been_removed(whole):
    FIRST.unlink()

    assert [(row["attempts"], row["best"], row["min/loss"]) for row in eventbus.read_runs()] == [(1, 200, 221)]
