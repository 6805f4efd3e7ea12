import base64
import os
import pickle
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from companions import companions
from recorded import Job as Recorded
from services import Receiver, mail_server
from support import run_script, script, state_after, wait_until

import eventbus
from eventbus import events as ev
from eventbus._bus.registry import make_sinks
from eventbus._bus.sink_names import split_names
from eventbus._cli.main import main
from eventbus.sinks._remote.outbox import Job
from eventbus.sinks.apprise.client import AppriseClient
from eventbus.sinks.apprise.courier import Unsent
from eventbus.sinks.apprise.messages import Message

SECRET = "s3cret-t0ken-in-the-path"


@pytest.fixture
def receiver():
    with Receiver() as server:
        server.url = f"json://{server.address}/{SECRET}"
        yield server


def patient(*sinks):
    return eventbus.Bus(sinks, close_seconds=100)


def crash(bus, name="job", error="planted", **options):
    with pytest.raises(RuntimeError), bus, eventbus.track(name, bus=bus, **options) as run:  # noqa: PT012
        for step in range(1, 21):
            run.step(loss=1 / step)
        run.evaluated("val", loss=0.25)
        raise RuntimeError(error)


def test_a_crash_reaches_http_and_email_with_its_error_and_chart_live_and_by_replay(receiver, warned, monkeypatch):
    with mail_server() as (address, mails):
        crash(patient(f"apprise:{receiver.url} {address}", "jsonl:run.jsonl"), error="bad <b>batch</b>")
        monkeypatch.setenv("APPRISE_URLS", receiver.url)
        assert main(["replay", "run.jsonl", "--sinks", "apprise"]) == 0

    live, replayed = receiver.messages()
    assert live == replayed
    assert (live["title"], live["type"]) == ("job failed", "failure")
    assert re.match(r"RuntimeError: bad .*\nAt step 20, after .*\nBest: val/loss 0.2500 at step 20\n", live["message"])
    assert base64.b64decode(live["attachments"][0]["base64"]).startswith(b"\x89PNG")
    (mail,) = mails
    assert mail["Subject"] == "job failed"
    assert "bad <b>batch</b>" in mail.get_body(["plain"]).get_content()
    assert mail.get_body(["html"]) is None
    assert [part.get_filename() for part in mail.iter_attachments()] == ["chart.png"]
    assert warned() == []


def test_a_flood_is_one_message_at_once_and_the_rest_goes_with_the_end(receiver):
    with patient({f"apprise:{receiver.url}": {"results": True}}) as bus, eventbus.track("job", bus=bus) as run:
        run.alert("the first", rule="cause")
        wait_until(receiver.messages)
        for number in range(1, 501):
            run.alert(f"number {number}")
        for number in range(1, 501):
            run.evaluated("val", loss=number)

    first, *_, last = messages = receiver.messages()
    assert (first["title"], last["title"], len(messages) <= 3) == ("job: cause", "job finished", True)
    assert all(words in last["message"] for words in ("number 1\n", "number 500\n", "494 more alerts", "loss=500"))


def test_the_gap_between_alerts_doubles_up_to_an_hour():
    unsent, gaps = Unsent(state_after([ev.RunStart()]), {}, wants_results=False), []
    unsent.add([ev.Alert(text="again")], unsent.state)
    for unsent.told["alert_messages"] in (1, 2, 3, 50):
        gaps.append(unsent.gaps()[Job.ALERTS])

    assert gaps == [30, 60, 120, 3600]


@pytest.mark.parametrize(
    "url",
    [
        "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
        "discord://123456789012345678/" + "a" * 64,
        "tgram://123456789:abcdefg_hijklmnop/12345",
        "mmost://127.0.0.1/" + "a" * 26,
        "workflows://127.0.0.1:443/abc/def",
    ],
    ids=lambda url: url.partition(":")[0],
)
def test_users_text_mentions_nobody_and_is_no_markup(url, receiver, monkeypatch):
    import requests

    send = requests.Session.request
    monkeypatch.setattr(
        requests.Session, "request", lambda self, method, url, **more: send(self, method, local, **more)
    )
    local = f"http://{receiver.address}/"
    nasty = "@everyone <!channel> <@U1> <at>x</at> **bold** _it_ `code` [a](http://b) train_loss"
    AppriseClient(url).notify(Message("info", nasty, [nasty, "# heading"]))

    sent = b"".join(body for _, body in receiver.requests).decode("unicode_escape")
    assert re.search(r"train\\*_loss", sent)
    assert not re.search(r"@everyone|<!|<@|<at>|\*bold|_it|`|\]\(|http://b|\n# h", sent)


def test_an_outage_is_one_warning_and_a_refused_chart_is_left_out(receiver, warned):
    receiver.status = lambda body: 413 if b"base64" in body or receiver.refused < 1 else 200
    with patient(f"apprise:{receiver.url}") as bus, eventbus.track("job", bus=bus) as run:
        run.step(loss=1)
        run.step(loss=2)
        run.alert("refused at first")
        wait_until(lambda: receiver.refused)

    (warning,) = warned()
    assert ("we keep trying" in warning, "413" in warning) == (True, True)
    assert (receiver.messages()[-1]["title"], receiver.messages()[-1]["attachments"]) == ("job finished", [])
    assert SECRET not in warning


def test_a_trainer_that_is_killed_is_reported_though_its_worker_lives_on(receiver):
    command = script(f"""
        import os, time, eventbus
        run = eventbus.track("job", sinks="apprise:{receiver.url}")
        run.alert("ready")
        input()
        if os.fork():
            os.kill(os.getpid(), 9)
        input()
    """)
    with subprocess.Popen(command, stdin=subprocess.PIPE) as trainer:
        wait_until(receiver.messages)
        trainer.stdin.write(b"\n")
        trainer.stdin.flush()
        wait_until(lambda: len(receiver.messages()) == 2)
        trainer.stdin.write(b"\n")

    assert [receiver.messages()[1][part] for part in ("title", "type")] == ["job ended, status unknown", "failure"]
    assert "its process was killed" in receiver.messages()[1]["message"]


def test_a_companion_that_is_killed_is_started_again_and_no_alert_is_repeated_or_lost(receiver, warned):
    with patient(f"apprise:{receiver.url}") as bus, eventbus.track("job", bus=bus) as run:
        run.alert("told", rule="first")
        wait_until(receiver.messages)
        receiver.status = 503
        with eventbus.track("other", bus=bus) as other:
            other.alert("refused")
            wait_until(warned)  # a later delivery, so the first has been noted
            run.alert("waiting", rule="second")
            (companion,) = companions()
            os.kill(companion, 9)
            wait_until(lambda: len(warned()) > 1)
            receiver.status = 200
        run.alert("afterwards", rule="third")

    told = re.findall(r"at step 0: (\w+)", " ".join(message["message"] for message in receiver.messages()))
    assert sorted(told) == ["afterwards", "refused", "told", "waiting"]
    assert [message["title"] for message in receiver.messages()].count("job finished") == 1


def test_a_full_disk_does_not_silence_the_disk_alert_or_the_end(receiver):
    run_script(f"""
        import glob, os, resource, shutil, signal, eventbus
        bus = eventbus.Bus("apprise:{receiver.url}", close_seconds=8)
        run = eventbus.track("job", bus=bus, system=False)
        run.step(loss=1)
        bus.flush()
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        (size,) = map(os.path.getsize, glob.glob("runs/*/*.jsonl"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        run.step(loss=2)
        run.alert("no space is left", rule="disk", level="error")
        raise OSError("cannot save the checkpoint")
    """)
    wait_until(lambda: not companions())

    (record,) = Path("runs").glob("*/*.jsonl")
    assert "no space is left" not in record.read_text()
    assert str(receiver.messages()).count("no space is left") == 1
    assert [message["title"] for message in receiver.messages() if "disk" not in message["title"]] == ["job failed"]


def test_watch_tells_every_alert_and_end_of_many_live_runs(receiver):
    jobs = [Recorded(f"job{number}", began=time.time()) for number in range(200)]
    with subprocess.Popen(
        [sys.executable, "-m", "eventbus", "watch", "runs", "--sinks", f"apprise:{receiver.url}"]
    ) as watch:
        try:
            # Alerts from before it looked are history, so one run calls until it is heard.
            wait_until(lambda: jobs[0].add(ev.Alert, text=f"call {time.time()}") and receiver.messages())
            for number, job in enumerate(jobs[1:], 1):
                job.add(ev.Alert, text=f"ALERT{number}")
            wait_until(lambda: len(receiver.requests) >= 200)
            for job in jobs:
                job.end()
            assert watch.wait(60) == 0
        finally:
            watch.kill()

    assert sorted(map(int, re.findall(r"ALERT(\d+)", str(receiver.messages())))) == list(range(1, 200))
    assert sum(message["title"].endswith("finished") for message in receiver.messages()) == 200


def test_a_message_that_always_fails_keeps_no_other_run_waiting(receiver):
    receiver.status = lambda body: 400 if b"poison" in body else 200
    with patient(f"apprise:{receiver.url}") as bus, eventbus.track("bad", bus=bus) as bad:
        bad.alert("poison")
        wait_until(lambda: receiver.refused)
        eventbus.track("good", bus=bus).finish()
        assert wait_until(receiver.messages)[0]["title"] == "good finished"
        receiver.status = 200


def test_a_service_that_hangs_holds_neither_the_loop_nor_the_exit(receiver):
    receiver.status = "hang"
    command = script(f"""
        import time, eventbus
        run = eventbus.track(bus=eventbus.Bus("apprise:{receiver.url}?rto=100", close_seconds=1))
        run.alert("unanswered")
        input()
        print(time.time())
    """)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as trainer:
        wait_until(lambda: receiver.refused)
        output, errors = trainer.communicate(b"\n")

    assert time.time() - float(output) < 20  # far short of the request's own limit
    assert (errors.count(b"eventbus:"), b"eventbus replay" in errors) == (1, True)
    receiver.status = 200
    receiver.closing.set()
    wait_until(lambda: not companions())
    assert "unanswered" in str(receiver.messages())


def test_a_bad_url_is_one_warning_at_the_start(warned):
    with patient(f"apprise:nowhere://{SECRET}") as bus, eventbus.track(bus=bus):
        (warning,) = wait_until(warned)

    assert ("cannot use the URL" in warning, SECRET in warning, len(warned())) == (True, False, 1)


def test_the_url_is_in_no_file_repr_or_pickle():
    url = f"json://127.0.0.1:1/{SECRET}2?to=a,b"
    eventbus.track(sinks=[f"apprise:{url}", "jsonl:run.jsonl"], config={"notify": url}, rank=1).finish()
    eventbus.track(sinks="jsonl:run.jsonl", config={"notify": url}).finish()
    (sink,) = make_sinks(f"apprise:{url}")

    assert SECRET not in Path("run.jsonl").read_text() + repr(sink) + str(pickle.dumps(sink))
    assert split_names(f"tqdm,apprise:{url},jsonl:a") == ["tqdm", f"apprise:{url}", "jsonl:a"]


def test_workers_that_fork_as_the_companion_starts_do_not_hold_it_up(receiver):
    command = script(f"""
        import os, sys, eventbus
        with eventbus.Bus("apprise:{receiver.url}", close_seconds=100) as bus, eventbus.track(bus=bus):
            for _ in range(40):
                if not os.fork():
                    os._exit(len(sys.stdin.read()))
    """)
    with subprocess.Popen(command, stdin=subprocess.PIPE):
        assert wait_until(receiver.messages)[0]["title"].endswith("finished")


def test_a_recipient_that_fails_is_one_warning_and_the_others_get_nothing_twice(receiver, warned):
    receiver.status = lambda body: 404 if b"gone" in body else 200
    with patient(f"apprise:ntfy://{receiver.address}/alive/gone") as bus, eventbus.track("job", bus=bus) as run:
        run.alert("once", rule="cause")
        wait_until(warned)

    assert [message["title"] for message in receiver.messages()] == ["job: cause", "job finished"]
    assert "once" not in receiver.messages()[1]["message"]
    assert ["did not reach every recipient" in warning for warning in warned()] == [True]
