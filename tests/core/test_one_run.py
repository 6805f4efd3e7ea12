"""`eventbus show`, `diff`, `label` and `rm`."""

import gzip
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from recorded import Job
from support import run_script, saved

import eventbus
from eventbus import events as ev
from eventbus._browse.listing import Listing
from eventbus._cli.main import main
from eventbus._record.around import around
from eventbus._record.code import wait_for_code
from eventbus._record.files import replace_file
from eventbus._record.folds import Folds


@pytest.fixture
def command(capfd):
    def output(*words, code=0):
        capfd.readouterr()
        assert main(list(words)) == code
        printed = capfd.readouterr()
        return printed.err if code == 2 else printed.out

    return output


def loss_at(step, attempt=1):
    return attempt + 1 / (step + 2)


def attempt(number, first, last, name="job", id="7", error=None, **options):
    run = eventbus.track(name, id=id, start_step=first, sinks=[], config={"lr": 0.1}, **options)
    for step in range(first + 1, last + 1):
        run.step(loss=loss_at(step, number))
        if step % 10 == 0:
            run.evaluated("val", loss=abs(step - 30) + number, accuracy=step)
            run.checkpoint_saved(saved(f"{name}-{step}.pt"))
        if step == 25:
            run.alert("odd \x1b[2J values", rule="mine")
    run.finish(error=error)


def test_the_story_has_the_cause_the_attempts_the_results_and_the_checkpoints(command):
    attempt(1, 0, 27, error=KeyboardInterrupt())
    attempt(2, 20, 45, error=OSError("no space"))

    story = json.loads(command("show", "7", "--format", "json"))
    assert [story[name] for name in ("status", "error", "best", "best_checkpoint")] == [
        "failed",
        "OSError: no space",
        2,
        "job-30.pt",
    ]
    assert [(each["last_step"], each["superseded_after"], each["status"]) for each in story["attempts"]] == [
        (27, 20, "interrupted"),
        (45, None, "failed"),
    ]
    assert (story["metrics"]["val/accuracy"]["at_best"], story["metrics"]["loss"]["at_best"]) == (30, loss_at(30, 2))
    assert [(each["attempt"], each["step"]) for each in story["alerts"]] == [(1, 25), (2, 25)]
    text = command("show", "job")
    for part in (
        "job failed at step 45",
        "OSError: no space",
        "best val/loss 2 at step 30",
        "best: job-30.pt",
        "odd \\x1b[2J",
    ):
        assert part in text
    assert len(text.splitlines()) < 45


def test_a_step_has_its_exact_values_in_each_attempt_and_in_a_branchs_parent(command):
    attempt(1, 0, 27, error=KeyboardInterrupt())
    attempt(2, 20, 40)
    attempt(3, 30, 35, name="branch")

    first, second = json.loads(command("show", "job", "--step", "25", "--format", "json"))
    assert (first["superseded"], second["superseded"], [each["rule"] for each in second["events"]]) == (
        True,
        False,
        ["mine"],
    )
    assert [(each["step"], each["values"]) for each in second["steps"]] == [
        (n, {"loss": [loss_at(n, 2)]}) for n in range(23, 28)
    ]
    text = command("show", "branch", "--step", "25")
    assert ("attempt 2 of its ancestor" in text, repr(loss_at(25, 2)) in text, "superseded" in text) == (
        True,
        True,
        False,
    )
    assert "it reached step 40" in command("show", "job", "--step", "41", code=2)


@pytest.mark.parametrize("is_late", [False, True])
def test_a_step_of_a_long_run_is_found_with_little_reading(is_late):
    with eventbus.track("job", sinks=[], alerts=False) as run:
        for step in range(10, 300_000, 10):
            run.record({"loss": step}, step=step)
            if not step % 5000:
                run.bus.flush()
        if is_late:
            run.record({"late": 1}, step=250_000)
    counts = []
    (entry,) = Listing(["runs"], counts.append).refresh()
    counts.clear()

    (found,) = around(entry.run, 250_000, Folds())
    assert list(found.logged) == list(range(249_980, 250_021, 10))
    assert found.logged[250_000].values == {"loss": [250_000], **({"late": [1]} if is_late else {})}
    assert sum(counts) < Path(entry.file).stat().st_size / 3


def test_the_output_is_shown_whole_at_the_end_and_around_a_step(command):
    run_script("""
        import time, eventbus
        with eventbus.track("job", sinks=[]) as run:
            for step in range(1, 21):
                time.sleep(0.005)
                print("before", step)
                time.sleep(0.005)
                run.step(loss=step)
    """)
    (file,) = Path("runs").glob("*/*.jsonl")
    Path(f"{file}.gz").write_bytes(gzip.compress(file.read_bytes()))
    file.unlink()

    assert command("show", "job", "--output").splitlines() == [f"before {step}" for step in range(1, 21)]
    assert command("show", "job").endswith("  before 19\n  before 20\n")
    (moment,) = json.loads(command("show", "job", "--step", "10", "--format", "json"))
    assert moment["output"] == [f"before {step}" for step in (9, 10, 11, 12)]


def test_of_namesakes_show_takes_the_newest_and_the_others_refuse(command, capfd):
    Job("job", "runs/a.jsonl", id="old", began=1000).steps([1]).end()
    Job("job", "runs/b.jsonl", id="new", began=2000).steps([1]).end()
    Job("other", id="new", began=3000).steps([1]).end()

    assert main(["show", "job"]) == 0
    printed = capfd.readouterr()
    assert ("id    new" in printed.out, printed.err.endswith("the others: old\n")) == (True, True)
    assert command("rm", "job", "--yes", code=2).endswith("give one of: job/new, old\n")
    assert "is empty" in command("rm", "", "--yes", code=2)
    assert command("label", "job/new", "--tag", "a").startswith("job (new)")


def test_a_diff_has_settings_code_versions_and_results(command):
    def git(*words):
        subprocess.run(
            ["git", "-c", "user.name=t", "-c", "user.email=t@localhost", *words], check=True, capture_output=True
        )

    def job(name, rate, decay):
        start = f"with eventbus.track({name!r}, config=dict(lr={rate}, decay={decay})) as run:"
        source = f"import eventbus\n{start}\n    run.step(loss={rate})\n"
        assert run_script(source).returncode == 0

    Path("model.py").write_text("width = 1\n")
    git("init")
    git("add", "model.py")
    git("commit", "-m", "first")
    job("one", 0.1, 0)
    Path("model.py").write_text("width = 2\n")
    job("two", 0.100001, 0.0)
    for name, version in (("one", "2.1"), ("two", "2.10")):
        packages = next(Path("runs").glob(f"{name}*/*.packages.txt"))
        text = packages.read_text()
        packages.unlink()
        packages.write_text(f"{text}library=={version}\n")

    lines = [" ".join(line.split()) for line in command("diff", "one", "two").splitlines()]
    assert lines[:3] == ["Settings", "one two", "lr 0.1 0.100001"]
    wanted = {
        "+ run.step(loss=0.100001)",
        "model.py in one: as committed",
        "+width = 2",
        "library 2.1 2.10",
        "last loss 0.1 0.100001",
    }
    assert wanted <= set(lines)
    assert not any(line.startswith("decay") for line in lines)


def test_labels_show_everywhere_and_change_neither_the_events_nor_a_resume(command):
    attempt(1, 0, 10, error=KeyboardInterrupt(), tags=["old", "kept"])
    (file,) = Path("runs").glob("*/*.jsonl")
    events, listing = file.read_bytes(), Listing(["runs"], clock=iter(range(0, 1000, 10)).__next__)
    listing.refresh()

    command("label", "job", "--name", "baseline", "--tag", "a", "b", "--untag", "old", "--note", "=two\nlines")
    assert (file.read_bytes(), listing.refresh()[0].name) == (events, "baseline")
    attempt(2, 10, 20, tags=["old", "kept"])
    (row,) = json.loads(command("runs", "--name", "base*", "--tag", "a", "--where", "tag=b,z", "--format", "json"))
    assert [row[name] for name in ("name", "tags", "note", "attempts")] == ["baseline", "kept,a,b", "=two\nlines", 2]
    assert {each["run"] for each in eventbus.read_metrics("baseline")} == {"baseline"}
    assert "has no tag 'old'" in command("label", "7", "--untag", "old", code=2)
    command("label", "7", "--name", "", "--note", "", "--tag", "old")
    assert [eventbus.read_runs()[0][name] for name in ("name", "tags", "note")] == ["job", "old,kept,a,b", None]


def test_damaged_labels_are_named_and_not_overwritten(command, warned):
    attempt(1, 0, 1)
    command("label", "job", "--note", "precious")
    (file,) = Path("runs").glob("*/labels-*.json")
    file.write_text(damaged := file.read_text()[:-5])

    assert (eventbus.read_runs()[0]["note"], str(file) in warned()[0]) == (None, True)
    assert "mend it or delete it" in command("label", "job", "--tag", "a", code=2)
    assert file.read_text() == damaged


@pytest.mark.parametrize(("answer", "code"), [("y\n", 0), ("\n", 1), ("", 2)])
def test_rm_asks_first(command, monkeypatch, answer, code):
    attempt(1, 0, 10)
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))

    command("rm", "job", code=code)
    assert len(list(Path("runs").iterdir())) == (code != 0)


def test_rm_deletes_only_the_runs_own_files(command):
    attempt(1, 0, 10, error=KeyboardInterrupt())
    attempt(2, 10, 20)
    attempt(1, 0, 10, id="8")
    command("label", "7", "--note", "soon gone")
    folder, loose = Path("runs/job-7"), Job("loose").steps([1]).end()
    mine = [saved(folder / "weights.pt"), saved(folder / "attempt-1.notes"), saved(loose.path.with_suffix(".log"))]
    others = {path: path.read_bytes() for path in Path("runs/job-8").iterdir()}
    shutil.copy(folder / "attempt-2.jsonl", "runs/z-backup.jsonl")

    assert "A copy of job stays in" in command("rm", "7", "loose", "--yes")
    left = {path for path in Path("runs").rglob("[!.]*") if path.is_file() and path not in others}
    assert left == {*mine, Path("runs/z-backup.jsonl")}
    assert {path: path.read_bytes() for path in others} == others


def test_rm_deletes_all_of_a_run_whose_folder_was_removed_while_it_ran(command, warned):
    with eventbus.track("job", id="7", sinks=[]) as run:
        run.step(loss=1)
        run.bus.flush()
        wait_for_code()
        shutil.rmtree("runs")
        run.step(loss=2)
        run.bus.flush()
        print("a line")
    assert Path("runs/job-7/attempt-1.log").exists()
    command("rm", "7", "--yes")

    assert (list(Path("runs").iterdir()), len(warned())) == ([], 1)


def test_a_folder_after_gzip_r_keeps_its_output_and_labels_and_can_be_resumed_and_removed(command):
    with eventbus.track("job", sinks=[]) as run:
        run.step(loss=1)
        print("a line of mine")
    command("label", "job", "--note", "kept")
    wait_for_code()
    subprocess.run(["gzip", "-rf", "runs"], check=True)

    assert "a line of mine" in command("show", "job", "--output")
    with eventbus.track("job", start_step=1, sinks=[]) as run:
        run.step(loss=2)
    assert [(row["attempts"], row["note"]) for row in eventbus.read_runs()] == [(2, "kept")]
    command("rm", "job", "--yes")
    assert list(Path("runs").iterdir()) == []


def test_an_id_that_was_used_again_names_the_later_run_whose_own_id_lasts(command, warned):
    attempt(1, 0, 3)
    attempt(2, 0, 5)
    (later,) = (row["id"] for row in eventbus.read_runs() if row["step"] == 5)

    assert [row["step"] for row in eventbus.read_runs("7")] == [3]
    assert warned() == [f"eventbus: 7 is the first run with that id; the later ones are {later}"]
    command("rm", "7", "--yes")
    assert [row["step"] for row in eventbus.read_runs(later)] == [5]


def test_a_file_that_cannot_be_written_is_named_and_not_its_draft():
    with pytest.raises(FileNotFoundError) as raised:
        replace_file(Path("gone/labels.json"), b"")

    assert raised.value.filename == "gone/labels.json"


def test_rm_refuses_a_live_run_a_parent_and_a_shared_file(command):
    attempt(1, 0, 20)
    attempt(2, 10, 15, name="branch")
    for name in ("one", "two"):
        Job(name, "runs/shared.jsonl").steps([1]).end()
    with eventbus.track("live", sinks=[]):
        assert "is still going" in command("rm", "branch", "live", "--yes", code=2)
    assert re.search(r"together with: 7-\w{6}$", command("rm", "runs/job-7", "--yes", code=2))
    assert "shares runs/shared.jsonl" in command("rm", "one", "--yes", code=2)
    assert len(eventbus.read_runs()) == 5

    command("rm", "job", "branch", "one", "two", "--yes")
    assert [row["name"] for row in eventbus.read_runs()] == ["live"]


def test_metrics_picks_names_and_patterns_and_a_growing_run_is_read_on(monkeypatch, command):
    monkeypatch.setattr("eventbus._record.column_cache._BYTES_WORTH_CACHING", 0)
    job = Job("job").steps([{"loss": 3, "time": 9}, {"lr": 1}]).result(loss=2, acc=1)

    def read(metrics):
        return [(row["step"], dict(list(row.items())[4:])) for row in eventbus.read_metrics("runs", metrics=metrics)]

    assert read(["*loss", "train/time"]) == [(1, {"loss": 3, "train/time": 9}), (2, {"val/loss": 2})]
    job.steps([1]).add(ev.Log, metrics={"loss": 0}).end()
    assert read("loss") == [(1, {"loss": 3}), (3, {"loss": 1}), (3, {"loss": 0})]
    job.path.write_bytes(job.path.read_bytes().replace(b'"loss":3.0', b'"loss":4.0'))
    assert read("loss")[0] == (1, {"loss": 4})
    assert command("export", "--metrics", "lr").splitlines()[0] == '"run","step","epoch","time","lr"'
    assert "Did you mean 'loss'" in command("export", "--metrics", "los", code=2)
