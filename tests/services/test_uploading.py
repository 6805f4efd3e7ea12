"""When each part of a record is sent, by a clock of ours. The store is a folder."""

import gzip
import os
import shutil
import time
from pathlib import Path

import pytest
from recorded import Job
from support import ROOT

import eventbus
from eventbus import events as ev
from eventbus._browse.listing import Listing
from eventbus._cli.main import main
from eventbus._record.folders import IMPORT_NOTE
from eventbus._record.output_file import OutputFile
from eventbus._record.printed import Line
from eventbus._record.stores.client import Store
from eventbus._record.stores.fetching import fetch_candidates
from eventbus._record.stores.uploading import Uploading
from eventbus._view.urls import shown_url


@pytest.fixture
def url():
    return Path("store").absolute().as_uri()


@pytest.fixture
def job():
    return Job("job", "local/job-a/attempt-1.jsonl", id="a", began=time.time())


def uploading(url):
    return Uploading(Store(url), Path("local").absolute())


def stored_events():
    return b"".join(gzip.decompress(each.read_bytes()) for each in sorted(Path("store").rglob("*.jsonl.gz")))


@pytest.mark.parametrize(
    "urgent",
    [
        lambda job: job.result(loss=1),
        lambda job: job.add(ev.Alert, text="now"),
        lambda job: job.add(ev.Checkpoint, path="a"),
        lambda job: job.beat(job.time, "SIGTERM"),
        lambda job: job.end(),
    ],
)
def test_steps_go_every_half_minute_and_news_at_once(url, job, urgent):
    sender, now = uploading(url), time.time()
    sender.send(now)
    job.steps([1]).beat(job.time).append(b'{"kind":"step","ru')
    sender.send(now + 25)
    assert stored_events().count(b"\n") == 1
    sender.send(now + 27)
    assert stored_events() == job.path.read_bytes().rpartition(b"\n")[0] + b"\n"

    urgent(job.append(b"\n").steps([2]))
    sender.send(now + 28.5)
    assert stored_events() == job.path.read_bytes()


def test_a_part_whose_answer_was_lost_is_sent_again_unchanged_by_the_next_companion(url, job, monkeypatch):
    def put_and_fail(self, name, data):
        put(self, name, data)
        raise OSError("the answer was lost")

    put = Store.put
    with monkeypatch.context() as patched:
        patched.setattr(Store, "put", put_and_fail)
        with pytest.raises(OSError, match="lost"):
            uploading(url).send(time.time())
    (first,) = Path("store").rglob("*.jsonl.gz")
    before = first.read_bytes()
    job.steps([1, 2]).end()
    uploading(url).send(time.time(), is_last=True)

    assert (first.read_bytes(), stored_events()) == (before, job.path.read_bytes())


def test_a_reader_sees_the_parts_after_the_head_and_a_clock_that_is_ahead_revives_nothing(url, job):
    sender, now = uploading(url), time.time()
    job.time += 9000
    for number in range(5):
        job.steps([number])
        sender.send(now + 29 * number)

    assert [(each.step, each.status) for each in Listing([url]).refresh()] == [(5, "running")]
    (head,) = Path("store").rglob("*.head")
    os.utime(head, (now - 460, now - 460))
    assert [each.status for each in Listing([url]).refresh()] == ["dead"]


def test_a_file_that_is_written_anew_is_still_one_attempt(url, job):
    sender = uploading(url)
    job.steps([1])
    sender.send(time.time())
    job.path.write_bytes(job.path.read_bytes().replace(b'"host":"elsewhere"', b'"host":"another"'))
    job.steps([2]).end()
    sender.send(time.time(), is_last=True)

    assert [(row["attempts"], row["status"]) for row in eventbus.read_runs(url)] == [(1, "finished")]
    assert [row["loss"] for row in eventbus.read_metrics(url)] == [1, 2]


def test_output_that_was_cut_is_sent_once(url, job, capfd):
    sender, file, now = uploading(url), OutputFile(most_bytes=20_000), time.time()
    for turn in range(20):
        file.add(Line(now, f"line {100 * turn + number}") for number in range(100))
        file.save(job.path)
        os.utime(job.path, (now + 61 * turn,) * 2)
        sender.send(now + 61 * turn)

    assert ("left out" in job.path.with_suffix(".log").read_text(), main(["show", url, "--output"])) == (True, 0)
    assert capfd.readouterr().out.splitlines() == [f"line {number}" for number in range(2000)]


def test_only_old_folders_that_the_store_has_are_cleared_away(url):
    for name in ("imported", "killed", "sent"):
        eventbus.track(name, id="a", folder="local", sinks=[]).finish()
    Path("local/imported-a", IMPORT_NOTE).touch()
    with Path("local/killed-a/attempt-1.jsonl").open("a") as file:
        file.write('{"kind":"st')
    uploading(url).send(time.time(), is_last=True)
    eventbus.track("unsent", folder="local", sinks=[]).finish()

    for days, left in ((6, ["imported", "killed", "sent", "unsent"]), (8, ["imported", "unsent"])):
        uploading(url).clear_old_folders(time.time() + days * 86_400)
        assert sorted(row["name"] for row in eventbus.read_runs("local")) == left


def test_a_part_that_is_missing_is_named(url, job, warned):
    sender = uploading(url)
    for number in range(3):
        job.steps([number])
        sender.send(time.time() + 29 * number, is_last=number == 2)
    next(Path("store").rglob("000002.jsonl.gz")).unlink()

    assert (eventbus.read_metrics(url), warned()[0].endswith("000002.jsonl.gz is missing")) == ([], True)


def test_a_store_of_the_first_format_opens_whole(url, capfd):
    shutil.copytree(ROOT / "tests/data/store-1", "store")

    (row,) = eventbus.read_runs(url)
    assert [row[name] for name in ("name", "status", "attempts", "best", "note")] == ["job", "finished", 2, 1, "kept"]
    assert [each["loss"] for each in eventbus.read_metrics(url)] == [3, 1, 4, 2]
    assert (main(["show", url, "--output"]), capfd.readouterr().out.count("made")) == (0, 5)


def test_an_attempt_is_sent_although_the_fetch_of_one_with_its_name_has_failed(url, warned):
    Job("job", "elsewhere/job-a/attempt-1.jsonl", id="a", number=1).steps([3]).end("failed")
    Uploading(Store(url), Path("elsewhere").absolute()).send(time.time(), is_last=True)
    fetch_candidates(url, Path("local").absolute(), ev.RunStart(name="job"), ["a"])
    (fetched,) = Path("local").glob("*/attempt-1.jsonl")
    fetched.unlink()  # as if the download had been cut short

    Job("job", fetched, id="a", step=1, began=time.time()).steps([2]).end()
    uploading(url).send(time.time(), is_last=True)
    assert ([row["loss"] for row in eventbus.read_metrics(url)], warned()) == ([3, 2], [])


def test_a_start_is_told_of_an_attempt_that_cannot_be_fetched(url, job, warned):
    job.steps([1]).end()
    uploading(url).send(time.time(), is_last=True)
    next(Path("store").rglob("*.jsonl.gz")).unlink()

    fetch_candidates(url, Path("other").absolute(), ev.RunStart(name="job"), ["a"])
    (text,) = warned()
    assert ("may not know of its earlier attempts" in text, "is missing" in text) == (True, True)


def test_removing_a_run_takes_the_first_version_of_its_attempt_too(url, job, capfd):
    Job("job", "local/job-a/attempt-9.jsonl", id="old").steps([1]).end()
    uploading(url).send(time.time())
    job.steps([2]).end()
    Path("local/job-a-2").mkdir()
    job.path.rename("local/job-a-2/attempt-1.jsonl")
    uploading(url).send(time.time(), is_last=True)

    assert main(["rm", f"{url}/job-a-2", "--yes"]) == 0
    assert [row["id"] for row in eventbus.read_runs(url)] == ["old"]


def test_what_is_printed_after_the_end_goes_once_a_minute(url, job):
    sender, file, now = uploading(url), OutputFile(), time.time()
    job.end()
    for second in range(100):
        file.add([Line(now, f"line {second}")])
        file.save(job.path)
        sender.send(now + second)

    assert len(list(Path("store").rglob("*.log.gz"))) == 2


def test_one_silent_store_among_several_cuts_a_listing_off_and_hides_no_change(url, monkeypatch):
    def listed(self, folder):
        if self.url == url and is_down:
            raise OSError(5, "it is down")
        return list_objects(self, folder)

    list_objects, is_down, now = Store.listed, False, time.time()
    monkeypatch.setattr(Store, "listed", listed)
    local = Job("job", began=now).steps([1], seconds=0)
    listing = Listing(["runs", url, f"{url}-2"], clock=lambda: now)
    assert [each.status for each in listing.refresh()] == ["running"]

    local.end()
    is_down, now = True, now + 3
    for _ in range(7):
        with pytest.raises(OSError, match="does not answer"):
            listing.refresh()
        now += 1
    is_down, now = False, now + 3
    assert [each.status for each in listing.refresh()] == ["finished"]


def test_pods_do_not_overwrite_each_others_checkpoints(url):
    for number in range(2):
        job = Job("job", f"local/job-{number}/attempt-1.jsonl", host=f"pod-{number}", began=1000 * (number + 1))
        job.steps([1]).result(loss=1).add(ev.Checkpoint, path="/out/last.pt").end()
    uploading(url).send(time.time(), is_last=True)

    assert [row["best_checkpoint"] for row in eventbus.read_runs(url)] == ["/out/last.pt"] * 2


def test_a_url_above_the_record_is_explained(url, job, warned):
    Uploading(Store(f"{url}/team"), Path("local").absolute()).send(time.time())

    assert main(["runs", url]) == 0
    assert warned() == [f"eventbus: {url} holds no record, and in a store the folders below it are not searched"]


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("sftp://me:pa/ss@host/runs", "sftp://host/runs"),
        ("sftp://me:pa?s@s@host/runs", "sftp://host/runs"),
        ("https://token@host/runs?signature=1", "https://host/runs"),
        ("https://host:80/runs/a@b", "https://host:80/runs/a@b"),
        ("s3://bucket/a:b@c", "s3://bucket/a:b@c"),
    ],
)
def test_a_url_is_shown_without_its_login(given, shown):
    assert shown_url(given) == shown


def test_a_store_is_read_where_there_can_be_no_cache(url, job, monkeypatch):
    job.steps([1, 2]).end()
    uploading(url).send(time.time(), is_last=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(job.path.absolute()))

    assert [row["loss"] for row in eventbus.read_metrics(url)] == [1, 2]
