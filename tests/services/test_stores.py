"""Jobs that share nothing but a bucket. Each pod has a host name, a working folder and a data folder of its own."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from companions import companions
from stores_on_loopback import READERS_KEY, SECRET, Relay, Seaweed
from support import board_scalars, script, wait_until

import eventbus
from eventbus._browse.listing import Listing
from eventbus._cli.main import main

TRAIN = """
    import json, socket, sys
    if len(sys.argv) > 2:
        socket.gethostname = lambda: sys.argv[2]
    import eventbus
    from eventbus.testing import Recorder

    options = json.loads(sys.argv[1])
    with eventbus.track("job", sinks=[recorder := Recorder(), *options.pop("sinks", [])], **options) as run:
        for line in sys.stdin:
            run.step(loss=float(line))
            print("made", line.strip())
            run.evaluated("val", loss=float(line))
            if run.should_stop:
                break
    assert not {"s3fs", "fsspec", "botocore"} & set(sys.modules)
    print("best", recorder.state.best.value, end="")
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Seaweed(tmp_path_factory.mktemp("seaweed")) as server:
        yield server


@pytest.fixture
def relay(server, monkeypatch):
    import s3fs

    with Relay(server.port) as relay:
        for name, value in relay.environment.items():
            monkeypatch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        yield relay


@pytest.fixture
def url(server, relay, monkeypatch):
    monkeypatch.setenv("EVENTBUS_DIR", url := server.new_url())
    return url


class Pod:
    def __init__(self, name, *, is_in_sight=False, before=(), env=None, **options):
        self.folder = Path(name).absolute()
        self.folder.mkdir(exist_ok=True)
        self.data = str(self.folder / "data")
        command = [*before, *script(TRAIN, str(self.folder / "train.py")), json.dumps(options)]
        self.process = subprocess.Popen(
            command if is_in_sight else [*command, name],
            cwd=self.folder,
            env={**os.environ, "XDG_DATA_HOME": self.data, "XDG_CACHE_HOME": f"{self.data}-cache", **(env or {})},
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )

    def train(self, *losses):
        self.process.stdin.write("".join(f"{each}\n" for each in losses))
        self.process.stdin.flush()
        return self

    def finish(self):
        printed, errors = self.process.communicate(timeout=120)
        assert self.process.returncode == 0, errors
        return printed.rpartition("best ")[2], errors

    def vanish(self):
        """With its companion and its disk."""
        self.process.send_signal(signal.SIGSTOP)
        for pid in companions(self.data):
            os.kill(pid, signal.SIGKILL)
        self.process.kill()
        self.process.communicate()
        shutil.rmtree(self.folder)


def losses(*places):
    return [(row["step"], row["loss"]) for row in eventbus.read_metrics(*places) if "loss" in row]


def wait_for_step(url, step):
    listing = Listing([url])
    wait_until(lambda: step in [each.step for each in listing.refresh() if each.best])
    return listing


def test_a_pod_that_vanishes_is_dead_and_a_new_one_continues_its_run_and_knows_its_best(url, relay, server):
    first = Pod("first", id="a", is_in_sight=True, config={"lr": 1}).train(5, 1, 3)
    wait_until(lambda: len(losses(url)) == 3)
    first.vanish()
    assert eventbus.read_runs()[0]["status"] == "dead"

    assert Pod("second", id="a", start_step=2, config={"lr": 1}).train(4, 2).finish() == ("1.0", "")
    assert Pod("third", start_step=4, config={"lr": 1}).train(9).finish() == ("1.0", "")
    (row,) = eventbus.read_runs(url)
    assert [row[name] for name in ("id", "status", "attempts", "best", "best_step")] == ["a", "finished", 3, 1, 2]
    assert losses("job") == [(1, 5), (2, 1), (3, 4), (4, 2), (5, 9)]
    puts = Counter(path for method, path in relay.requests if method == "PUT" and not path.endswith(".head"))
    assert set(puts.values()) == {1}
    everything = b"".join(server.files.cat(server.files.find(url)).values())
    assert (SECRET.encode() in everything, list(Path().glob("*/s3:")), list(Path().glob("*/runs"))) == (False, [], [])


def test_a_run_that_is_alive_elsewhere_is_branched_and_one_that_falls_silent_is_dead(url):
    first = Pod("first", id="a").train(5, 4)
    wait_for_step(url, 2)
    second = Pod("second", id="a", start_step=2).train(1)
    second.process.stdin.close()
    wait_until(lambda: time.sleep(0.2) or (first.train(3) and second.process.poll() is not None))
    first.vanish()

    def statuses(seconds_later):
        entries = Listing([url], clock=lambda: time.time() + seconds_later).refresh()
        return [(each.status, each.row["parent"]) for each in entries]

    assert (statuses(0), statuses(130)) == ([("running", None), ("finished", "a")], [("dead", None), ("finished", "a")])


def test_the_commands_work_from_a_third_place_and_fetch_only_what_they_lack(url, relay, server, capfd):
    def command(*words):
        capfd.readouterr()
        assert main(list(words)) == 0
        return capfd.readouterr().out

    launcher = [sys.executable, "-m", "eventbus", "run", "--"]
    pods = [
        Pod("first", id="a", config={"lr": 1}),
        Pod("second", id="b", config={"lr": 2}, before=launcher, is_in_sight=True),
    ]
    for pod in pods:
        pod.train(2, 1).finish()

    relay.requests.clear()
    assert len(json.loads(command("runs", "--format", "json"))) == 2
    assert sum("/events/" in path for _, path in relay.requests) <= 1  # the launcher's last line follows the summary
    assert command("show", "a", "--output") == command("show", f"{url}/job-a", "--output") == "made 2\nmade 1\n"
    assert command("show", "b").endswith("best 1.0\n")
    assert {"The script is the same.", "lr  1      2"} <= {
        line.strip() for line in command("diff", "a", "b").splitlines()
    }
    assert [row["loss"] for row in csv.DictReader(command("export", url).splitlines())] == ["2.0", "1.0"] * 2
    relay.requests.clear()
    command("export")
    assert [path for _, path in relay.requests if "list-type" not in path] == []

    command("label", "a", "--name", "kept")
    assert "finished" in command("watch", url, "--sinks", "terminal")
    command("report", url)
    command("rm", "b", "--yes")
    assert [row["name"] for row in eventbus.read_runs()] == ["kept"]
    assert not any("job-b" in name for name in server.files.find(url))


def test_a_job_can_be_stopped_from_anywhere(url, capfd):
    pod = Pod("first", id="a").train(1)
    wait_for_step(url, 1)

    assert (main(["stop", "a"]), capfd.readouterr().out) == (
        0,
        "Asked job (a) to stop. It stops after its current step.\n",
    )
    pod.train(2, 3).finish()
    assert [(row["status"], row["step"]) for row in eventbus.read_runs()] == [("stopped", 2)]


def test_sigterm_sends_all_before_the_process_ends(url):
    pod = Pod("first").train(1)
    wait_for_step(url, 1)
    pod.process.terminate()
    pod.process.communicate()
    for pid in companions(pod.data):  # they would go with the pod
        os.kill(pid, signal.SIGKILL)

    assert (pod.process.returncode, eventbus.read_runs()[0]["status"]) == (-signal.SIGTERM, "interrupted")


def test_a_hung_job_that_is_aborted_sends_all_before_the_process_ends(url):
    pod = Pod("first", alerts={"stall": {"seconds": 1, "abort": True}}).train(1, 2, 3, 4)
    pod.process.wait(120)
    pod.vanish()

    (row,) = eventbus.read_runs()
    assert (row["status"], row["error"].partition(":")[0], row["step"]) == ("failed", "Stalled", 4)


def test_an_outage_loses_nothing_and_a_reader_does_not_take_it_for_a_death(url, relay):
    pod = Pod("first").train(9)
    listing = wait_for_step(url, 1)
    relay.is_down = True
    pod.train(*range(2, 500))
    assert "cannot be reached" in pod.process.stderr.readline()
    with pytest.raises(OSError, match="does not answer"):
        wait_until(lambda: not listing.refresh())
    relay.is_down = False

    pod.finish()
    wait_until(lambda: not companions(pod.data))
    assert losses(url) == [(1, 9), *((step, step) for step in range(2, 500))]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"EVENTBUS_DIR": "s3://no-such-bucket/runs", "AWS_ACCESS_KEY_ID": READERS_KEY}, "s3://no-such-bucket/runs"),
        ({"AWS_ACCESS_KEY_ID": READERS_KEY}, "access is denied"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "credentials"),
    ],
)
def test_a_refusal_is_said_at_the_start_and_the_next_job_sends_what_was_kept(url, change, cause):
    refused = Pod("first", id=None, env=change)
    said = refused.process.stderr.readline()
    assert ("cannot be written" in said, cause in said, SECRET in said) == (True, True, False), said
    assert refused.train(1).finish()[1] == ""

    if "EVENTBUS_DIR" not in change:
        Pod("first").train(2).finish()
        assert sorted(row["best"] for row in eventbus.read_runs()) == [1, 2]


def test_a_missing_bucket_or_package_is_said_plainly(relay, capfd, monkeypatch):
    assert main(["runs", "s3://no-such-bucket/runs"]) == 2
    assert capfd.readouterr().err == "eventbus: s3://no-such-bucket/runs: there is no such bucket or folder\n"
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(ImportError, match=r"training-eventbus\[s3\]"):
        eventbus.track(folder="s3://bucket/runs")


def test_tensorboard_and_a_copy_of_the_events_can_go_to_a_bucket(url, server):
    board, copy = server.new_url(), f"{server.new_url()}/run.jsonl"
    sinks = [f"tensorboard:{board}", f"jsonl:{copy}"]
    Pod("first", id="a", sinks=sinks).train(5, 4).finish()
    Pod("second", id="a", start_step=2, sinks=sinks).train(3).finish()
    Pod("third", id="b", sinks=sinks).train(7).finish()

    server.files.get(board, "board", recursive=True)
    assert [board_scalars(f"board/job-{id}")["train/loss"] for id in "ab"] == [[(1, 5), (2, 4), (3, 3)], [(1, 7)]]
    assert losses(copy) == losses(url) == [(1, 5), (2, 4), (3, 3), (1, 7)]
