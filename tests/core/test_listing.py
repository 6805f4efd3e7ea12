import csv
import json
import math
import os
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from recorded import Job
from support import FORMAT_1, run_in_terminal, screen_after, script, wait_until

import eventbus
from eventbus import events as ev
from eventbus._browse.listing import Listing
from eventbus._cli.main import main
from eventbus._record.table import MetricTable
from eventbus._state import figures
from eventbus._support import processes
from eventbus._support.processes import start_ticks
from eventbus._view.shortening import shortened


def cache_files():
    return list(Path(os.environ["XDG_CACHE_HOME"], "eventbus").iterdir())


def bytes_read():
    counts = []
    rows = [each.row for each in Listing(["runs"], counts.append).refresh()]
    return sum(counts), rows


@pytest.fixture
def listed(capfd):
    def table(*flags):
        assert main(["runs", *flags]) == 0
        return capfd.readouterr().out

    return table


@pytest.fixture
def sweep():
    for rate, scores in {0.1: (0.5, 0.7), 0.01: (0.8, 0.9)}.items():
        for number, score in enumerate(scores, 1):
            config = {"lr": rate, "seed": number, "batch": 8, "output_dir": f"out/{rate}/{number}"}
            job = Job(f"lr{rate}-seed{number}", config=config, monitor="val/acc", mode="max", tags=[f"t{number}"])
            job.steps([2, score]).result(acc=score).end("failed" if score == 0.5 else "finished")


def names(output):
    return [row["name"] for row in json.loads(output)]


def test_a_row_has_the_whole_run_without_what_a_resume_repeated():
    first = Job("job", id="a", config={"lr": 1, "opt": {"betas": [1, 2]}}, total_steps=20, began=1000)
    first.steps([5, 4, 3, 2, 3]).result(loss=0.5).add(ev.Checkpoint, path="5.pt")
    first.steps([0.1, math.nan, 99, 1, 1]).result(loss=0.01).add(ev.Checkpoint, path="10.pt")
    assert eventbus.read_runs()[0]["best_checkpoint"] == "10.pt"
    second = Job("job", "runs/later/job.jsonl", id="a", step=5, config={"lr": 2}, total_steps=20, began=9000)
    second.steps([1.5] * 5).add(ev.Checkpoint, path="last.pt").result(loss=0.2)
    second.steps([math.nan] * 5).result(loss=0.6).add(ev.Checkpoint, path="last.pt").end("stopped")
    Job("job", id="a", step=15, task="evaluate", began=20_000).result("test", loss=7).result(loss=0.001).end()

    (row,) = eventbus.read_runs("runs")
    assert math.isnan(row.pop("last/loss"))
    assert row == {
        "id": "a",
        "name": "job",
        "status": "stopped",
        "step": 15,
        "total_steps": 20,
        "seconds": 20,
        "eta": None,
        "best": 0.2,
        "best_step": 10,
        "best_metric": "val/loss",
        "best_checkpoint": None,  # it was last.pt, which has been saved over
        "config/lr": 2,
        "group": None,
        "tags": "",
        "note": None,
        "started": 1000,
        "attempts": 3,
        "error": None,
        "file": "runs/later/job.jsonl",
        "parent": None,
        "parent_step": None,
        "min/loss": 1.5,
        "max/loss": 5,
        "last/val/loss": 0.6,
        "min/val/loss": 0.2,
        "max/val/loss": 0.6,
        "last/test/loss": 7,
        "min/test/loss": 7,
        "max/test/loss": 7,
    }
    assert eventbus.read_runs(first.path)[0]["best"] == 0.01


def test_a_file_of_the_first_release_is_listed():
    (row,) = eventbus.read_runs(FORMAT_1)

    assert [row[key] for key in ("name", "status", "step", "best", "attempts")] == ["naïve", "finished", 6, 0.5, 2]


def test_running_stalled_and_dead_are_told_apart(clock):
    jobs = {name: Job(name, began=clock() - 10, total_steps=110).steps([1] * 10) for name in "abcde"}
    jobs["b"].add(ev.Alert, rule="stall", text="no progress")
    jobs["c"].add(ev.Alert, rule="stall", text="no progress").steps([1])
    jobs["e"].beat(clock(), "SIGTERM")
    for job in jobs.values():
        os.utime(job.path, (clock(), clock()))
    listing = Listing(["runs"], clock=clock)

    def statuses(seconds, alive):
        clock.advance(seconds)
        for name in alive:
            jobs[name].beat(clock())
        return [each.status for each in sorted(listing.refresh(), key=lambda each: each.run.name)]

    assert statuses(0, "") == ["running", "stalled", "running", "running", "running"]
    assert next(each.eta for each in listing.refresh() if each.run.name == "a") == 100
    assert listing.refresh() is listing.refresh()
    assert statuses(130, "abc") == ["running", "stalled", "running", "dead", "interrupted"]
    assert statuses(1000, "ab") == ["stalled", "stalled", "dead", "dead", "interrupted"]


def test_a_job_that_is_killed_on_this_host_is_dead_at_once():
    command = script("import eventbus; run = eventbus.track(); run.step(loss=1); input()")
    with subprocess.Popen(command, stdin=subprocess.PIPE) as job:
        wait_until(lambda: Path("runs").exists() and [row["status"] for row in eventbus.read_runs()] == ["running"])
        job.kill()

    assert [row["status"] for row in eventbus.read_runs()] == ["dead"]


def test_the_table_is_best_first_with_the_settings_that_differ(sweep, listed):
    Job("no evaluation").steps([3, 0.25]).end()

    lines = [line.split() for line in listed().splitlines()]
    assert lines[0][:8] == ["run", "status", "step", "best", "val/acc", "lr", "seed", "batch"]
    assert lines[1][:7] == ["*", "lr0.01-seed2", "finished", "2", "0.9000", "0.01", "2"]
    assert [line[0] for line in lines[2:5]] == ["lr0.01-seed1", "lr0.1-seed2", "lr0.1-seed1"]
    assert lines[5][4:7] == ["(last", "loss", "0.2500)"]
    assert "batch" not in listed("--name", "lr*")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--name lr0.1-*", ["lr0.1-seed2", "lr0.1-seed1"]),
        ("--tag t1", ["lr0.01-seed1", "lr0.1-seed1"]),
        ("--status failed,dead", ["lr0.1-seed1"]),
        ("--where lr=1e-2 --where seed!=2", ["lr0.01-seed1"]),
        ("--where val/acc<=0.7 --reverse", ["lr0.1-seed1", "lr0.1-seed2"]),
        ("--where output_dir=*/2 --sort lr --reverse", ["lr0.1-seed2", "lr0.01-seed2"]),
        ("--tag t1 --sort loss", ["lr0.1-seed1", "lr0.01-seed1"]),
    ],
)
def test_filters_and_orders(sweep, listed, flags, expected):
    assert names(listed(*flags.split(), "--format", "json")) == expected


def test_seeds_are_grouped_into_mean_and_spread(sweep, listed):
    rows = list(csv.DictReader(listed("--seeds", "--format", "csv").splitlines()))

    assert [(row["name"], row["runs"], row["config/lr"]) for row in rows] == [
        ("lr0.01", "2", "0.01"),
        ("lr0.1", "2", "0.1"),
    ]
    assert [float(rows[0][f"{part}/best"]) for part in ("mean", "sd")] == pytest.approx([0.85, 0.005**0.5])
    assert (rows[1]["counted"], rows[1]["mean/best"], rows[1]["sd/best"]) == ("1", "0.7", "")
    assert "1 finished, 1 failed" in listed("--seeds")
    assert "0.8000 ± 0.14 (n=2)" in listed("--group-by", "seed")


def test_groups_are_sorted_by_their_mean_and_lack_no_setting_in_silence(listed, warned):
    for name, config, losses in (("uneven", {}, (0.1, 5)), ("even", {"lr": 1}, (0.5, 0.6))):
        for number, loss in enumerate(losses):
            Job(name, config={"seed": number, **config}).steps([loss]).end()

    assert names(listed("--seeds", "--sort", "loss", "--format", "json")) == ["even", "uneven"]
    assert names(listed("--seeds", "--reverse", "--format", "json")) == ["uneven", "even"]
    assert listed("--seeds", "--show", "los").splitlines()[2].split()[-1] == "-"
    assert warned() == ["eventbus: no run has logged a metric named 'los'. Did you mean 'loss'?"]
    assert json.loads(listed("--group-by", "status", "--format", "json"))[0]["status"] == "finished"


def test_later_listings_read_only_what_has_grown_and_write_nothing_beside_the_runs():
    done, growing = Job("done").steps(range(500)).end(), Job("growing").steps(range(500))
    assert bytes_read()[0] <= 2 * (done.path.stat().st_size + growing.path.stat().st_size)
    assert bytes_read()[0] == 0
    size = growing.path.stat().st_size
    growing.steps([-1] * 20).append(b'{"kind":"step","run":"half of a li')

    count, rows = bytes_read()
    assert (rows[1]["min/loss"], rows[1]["step"]) == (-1, 520)
    assert 0 < count <= 2 * (growing.path.stat().st_size - size)
    assert sorted(os.listdir("runs")) == ["done.jsonl", "growing.jsonl"]


def test_a_listing_of_records_reads_no_events_even_after_a_resume():
    for start, end in ((0, 30), (20, 50)):
        with eventbus.track("job", id="a", start_step=start, sinks=[]) as run:
            for _ in range(start, end):
                run.step(loss=end)

    count, rows = bytes_read()
    assert (count, [(row["step"], row["min/loss"], row["attempts"]) for row in rows]) == (0, [(50, 30, 2)])


def test_a_resume_in_a_shared_file_rereads_only_the_attempt_that_it_repeats(monkeypatch):
    monkeypatch.setattr("eventbus._record.lines._CHUNK_BYTES", 1000)
    other = Job("job").steps(range(1000)).append(b"a stray print\n" * 200)
    killed = Job("job", id="killed", config={"long": "x" * 3000}).steps([5, 4, 3, -9, 9])
    other.steps(range(1000)).end()
    bytes_read()
    Job("job", id="killed", step=3, began=killed.time + 600).steps([2]).end()
    count, rows = bytes_read()

    (row,) = [each for each in rows if each["id"] == "killed"]
    assert (row["attempts"], row["min/loss"], row["max/loss"]) == (2, 2, 5)
    assert count < 8000


def test_of_a_shared_file_only_the_curves_that_are_wanted_are_read():
    jobs = [Job("job").steps([number] * 10) for number in range(30)]
    counts = []
    entry = Listing(["runs"], counts.append).refresh()[7]
    counts.clear()

    assert [row["loss"] for row in MetricTable([entry.run])] == [7] * 10
    assert sum(counts) < jobs[7].path.stat().st_size / 20


@pytest.mark.parametrize("fault", ["deleted", "cut", "flipped", "unwritable"])
def test_a_broken_cache_does_no_harm(fault, monkeypatch):
    monkeypatch.setattr("eventbus._record.column_cache._BYTES_WORTH_CACHING", 0)

    def drawn():
        eventbus.read_runs()
        return [row["loss"] for row in eventbus.read_metrics("runs")]

    job = Job("job").steps(range(500))
    drawn()
    assert len(cache_files()) == 2
    for entry in cache_files():
        data = entry.read_bytes()
        if fault == "deleted":
            entry.unlink()
        elif fault == "unwritable":
            monkeypatch.setenv("XDG_CACHE_HOME", str(job.path))
        else:
            flipped = data.replace(struct.pack("d", 250), struct.pack("d", 251)).replace(b"499.0", b"799.0")
            assert flipped != data
            entry.write_bytes(data[:99] if fault == "cut" else flipped)

    assert drawn() == list(range(500))
    job.steps([-1])
    assert [(row["min/loss"], row["max/loss"]) for row in eventbus.read_runs()] == [(-1, 499)]


@pytest.mark.parametrize("change", ["edited", "replaced", "cut", "no last line end"])
def test_a_stale_cache_does_no_harm(change, monkeypatch):
    job = Job("job").steps(range(500)).end()
    eventbus.read_runs()
    data, before = job.path.read_bytes(), job.path.stat()
    if change == "replaced":
        job.path.unlink()
        Job("job").steps(range(-5, 900))
    else:
        edited = data.replace(b'"loss":250.0', b'"loss":-50.0')
        job.path.write_bytes({"edited": edited, "cut": data[:9000], "no last line end": edited[:-1]}[change])
        time.sleep(0.02)  # for the file system's clock
        os.utime(job.path, ns=(before.st_atime_ns, before.st_mtime_ns))

    rows = eventbus.read_runs()
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("fresh"))
    assert rows == eventbus.read_runs()
    assert (rows[0]["status"], rows[0]["min/loss"]) in [("finished", -50), ("dead", -5), ("dead", 0)]


def test_bad_lines_among_the_steps_are_named_and_cost_no_other(warned):
    job = Job("job").steps(range(10))
    job.append(b'{"kind":"step","run":"%b","time":1,"step":11,"metrics":{"loss":"low"}}\n' % job.run.encode())
    job.steps([-1] * 10).append(b'{"kind":"step","run":"torn\n').steps([-2] * 10)

    assert [(row["step"], row["min/loss"], row["max/loss"]) for row in eventbus.read_runs()] == [(30, -2, 9)]
    assert sorted(warning.split(": ")[1] for warning in warned()) == [f"runs/job.jsonl, line {n}" for n in (12, 23)]


def test_in_a_narrow_terminal_the_table_fits_stays_text_and_says_what_it_leaves_out():
    for size in ("small", "large"):
        config = {f"setting_{n}": size for n in range(9)}
        Job(f"{'a-long-experiment-' * 3}{size}-模型\x1b[2J", f"runs/{size}.jsonl", config=config).steps([1]).end()
    written = run_in_terminal([sys.executable, "-m", "eventbus", "runs"])

    heading, first, second, note = screen_after(written)
    assert ("small" in first[:40], "large" in second[:40], "\x1b[2J" in written) == (True, True, False)
    assert ("setting_0" in heading, note.startswith("No room for: ")) == (True, True)


def test_watching_prints_the_table_again_when_it_changes():
    job = Job("job", began=time.time()).steps([1], seconds=0.01)
    with subprocess.Popen([sys.executable, "-m", "eventbus", "runs", "--watch"], stdout=subprocess.PIPE) as watcher:
        assert b"running" in next(line for line in watcher.stdout if b"job" in line)
        job.end("stopped")
        assert b"stopped" in next(line for line in watcher.stdout if b"job" in line)
        watcher.terminate()


@given(
    st.text("ab/", max_size=60),
    st.lists(st.text("xyz", min_size=1, max_size=3), min_size=2),
    st.text("ab", max_size=60),
)
def test_shortened_texts_still_differ(start, middles, end):
    short = shortened([f"{start}{middle}{end}" for middle in middles], 20)

    assert (len(set(short.values())), max(map(len, short.values())) <= 20) == (len(set(middles)), True)


def test_the_cache_holds_from_another_folder_and_links_are_followed(monkeypatch):
    job = Job("job", "scratch/job.jsonl").steps([1] * 9)
    Job("other", "project/runs/link/job.jsonl").steps([5] * 99).end("failed")
    Path("runs").mkdir()
    Path("runs/link").symlink_to("../scratch")
    Path("runs/loop").symlink_to(".")
    assert [row["step"] for row in eventbus.read_runs()] == [9]
    job.steps([1]).end()

    monkeypatch.chdir("project")
    assert [(row["name"], row["status"]) for row in eventbus.read_runs("../runs")] == [("job", "finished")]


def test_a_job_in_a_container_with_our_host_name_is_not_taken_for_dead():
    where = {"host": socket.gethostname(), "pid": 2**31 - 1, "origin": ev.Origin(pid_namespace=1)}
    Job("job", began=time.time(), **where)

    assert [row["status"] for row in eventbus.read_runs()] == ["running"]


@pytest.mark.parametrize(("lines_age", "files_age"), [(-86_400, 600), (600, 0)], ids=["clock ahead", "fresh copy"])
def test_a_dead_run_on_another_host_is_not_revived(lines_age, files_age):
    job = Job("job", began=time.time() - lines_age).steps([1])
    os.utime(job.path, (time.time() - files_age,) * 2)

    assert [row["status"] for row in eventbus.read_runs()] == ["dead"]


@pytest.mark.parametrize("skew", [-86_400, 86_400], ids=["behind", "ahead"])
def test_a_followed_run_lives_while_its_file_grows_whatever_its_hosts_clock_says(clock, skew):
    job = Job("job", began=clock() + skew)
    listing = Listing(["runs"], clock=clock)
    for _ in range(5):
        os.utime(job.steps([1], seconds=60).path, (job.time, job.time))  # some file systems use the writer's clock
        clock.advance(60)
        statuses = [each.status for each in listing.refresh()]
    clock.advance(130)

    assert (statuses, [each.status for each in listing.refresh()]) == (["running"], ["dead"])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells when a process began")
def test_a_process_that_has_got_a_dead_jobs_pid_does_not_revive_it():
    for name, ticks in (("ours", start_ticks(os.getpid())), ("earlier", 0)):
        Job(name, began=time.time(), host=socket.gethostname(), pid=os.getpid(), origin=ev.Origin(pid_started=ticks))

    assert {row["name"]: row["status"] for row in eventbus.read_runs()} == {"ours": "running", "earlier": "dead"}


def test_where_proc_hides_other_users_processes_the_silence_decides(monkeypatch):
    def hidden(pid):
        raise FileNotFoundError

    monkeypatch.setattr(processes, "_stat_fields", hidden)
    for name, began in (("fresh", time.time()), ("silent", time.time() - 600)):
        Job(name, began=began, host=socket.gethostname(), pid=os.getpid(), origin=ev.Origin(pid_started=7))

    assert {row["name"]: row["status"] for row in eventbus.read_runs()} == {"fresh": "running", "silent": "dead"}


@pytest.mark.parametrize("text", ["org/model", "sweep/3", "swe"])
def test_a_name_or_an_id_stands_for_a_path_even_with_a_slash(text, monkeypatch):
    monkeypatch.setenv("EVENTBUS_DIR", "kept")
    for name, id in (("org/model", "sweep/3"), ("other", "b")):
        with eventbus.track(name, id=id, sinks=[]) as run:
            run.step(loss=1)

    assert [row["id"] for row in eventbus.read_runs(text)] == ["sweep/3"]
    assert [row["run"] for row in eventbus.read_metrics(text)] == ["org/model"]
    with pytest.raises(ValueError, match="no run in kept is called that"):
        eventbus.read_runs("org/other")


def test_a_missing_file_among_others_is_named_and_skipped(warned):
    job = Job("job").steps([1]).end()

    assert [row["name"] for row in eventbus.read_runs(job.path, "gone.jsonl")] == ["job"]
    assert warned() == ["eventbus: skipped gone.jsonl: No such file or directory"]


def test_a_listing_that_leaves_names_out_says_so(warned):
    names = [str(number) for number in range(figures.MOST_NAMES + 1)]
    Job("few").steps([1]).end()
    Job("many").steps([dict.fromkeys(names, 1)]).end()

    assert sorted(len(each.metrics) for each in Listing(["runs"]).refresh()) == [1, 20_000]
    assert warned() == ["eventbus: the list keeps at most 20,000 metrics of many; `eventbus export` has them all"]
    assert set(names) <= eventbus.read_metrics("many")[0].keys()


def test_runs_that_diverged_or_crashed_do_not_win(listed):
    for name, losses in {"wild": (0.2, math.nan), "safe": (0.3, 0.32)}.items():
        for number, loss in enumerate(losses):
            config = {"seed": number, "out": f"out/{name}/{number}"}
            Job(name, config=config).steps([1]).result(loss=loss).end()
    Job("crashed", "plain/a.jsonl").steps([0.1]).end("failed")
    Job("whole", "plain/b.jsonl").steps([0.1, 0.2]).end()

    rows = json.loads(listed("--seeds", "--format", "json"))
    assert [(row["name"], row["runs"], row["mean/best"]) for row in rows] == [("wild", 2, 0.2), ("safe", 2, 0.31)]
    assert [(row["counted"], row["status"]) for row in rows] == [(1, "1 finished, 1 diverged"), (2, "2 finished")]
    assert listed("plain").splitlines()[1].startswith("* whole")


def test_a_metric_called_attempt_splits_no_row():
    Job("job").steps([{"loss": 1, "attempt": 7}]).result(loss=2).end()

    assert [(row["loss"], row["attempt"], row["val/loss"]) for row in eventbus.read_metrics("runs")] == [(1, 7, 2)]


def test_a_metric_that_is_renamed_never_shares_a_column():
    Job("job").steps([{"time": 1}, {"train/time": 2}]).end()

    rows = eventbus.read_metrics("runs")
    assert [(row.get("train/train/time"), row.get("train/time")) for row in rows] == [(1, None), (None, 2)]
