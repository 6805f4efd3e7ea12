import contextlib
import copy
import json
import logging
import os
import pickle
import re
import threading
import time
from pathlib import Path

import discord
import pytest
from companions import companions
from fake_discord import BOT_TOKEN, CHANNEL_ID, GUILD_ID, WEBHOOK_TOKEN, WEBHOOK_URL, validate
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from recorded import Job as Recorded
from strategies import any_event
from support import run_script, state_after, wait_until

import eventbus
from eventbus import events as ev
from eventbus._bus.registry import make_sinks
from eventbus._cli.play import replay
from eventbus._companion import commands
from eventbus.sinks._remote.failures import TryLater
from eventbus.sinks._remote.outbox import Job
from eventbus.sinks.discord.courier import DiscordCourier
from eventbus.sinks.discord.outbox import DiscordOutbox, Wanted
from eventbus.sinks.discord.sink import DiscordSink
from eventbus.sinks.discord.text import code, escaped

WEBHOOK, BOT = {"webhook_url": WEBHOOK_URL}, {"token": BOT_TOKEN, "channel": "#training"}
either = pytest.mark.parametrize("login", [WEBHOOK, BOT], ids=["webhook", "bot"])


@pytest.fixture
def remote_server(discord_server, monkeypatch):
    """For a sink in a companion. If that missed the server's address, the proxy would still keep it on loopback."""
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{discord_server.port}")
    return discord_server


@pytest.fixture
def server(discord_server, monkeypatch):
    """The sink stays in this process, which spares each test the start of a companion."""
    monkeypatch.setattr(DiscordSink, "is_remote", False)
    return discord_server


def patient(login=WEBHOOK, **options):
    return eventbus.Bus({"discord": {**login, "edit_seconds": 0.05, **options}}, close_seconds=100)


def alerts_in(server):
    return [embed["description"] for embed in server.embeds() if embed["title"].startswith("⚠️")]


def track(login=WEBHOOK, name="job", total_steps=None, **options):
    return eventbus.track(name, sinks={"discord": {**login, "edit_seconds": 0.05, **options}}, total_steps=total_steps)


def shows(server, words):
    return wait_until(lambda: [embed for embed in server.embeds() if words in json.dumps(embed, ensure_ascii=False)])


def writes(server):
    return [request for request in server.requests if request["method"] in ("POST", "PATCH")]


@either
def test_a_run_has_one_live_message_its_results_and_an_end_that_pings(server, login, warned):
    with track(login, total_steps=4, mention="42 <@&7>") as run:
        for epoch in run.epochs(2):
            for _ in range(2):
                run.step(loss=1 / (epoch + 1))
            with run.evaluation() as val:
                for _ in val.batches(range(2)):
                    val.add(loss=0.5 / (epoch + 1))
                live = shows(server, "evaluating val 2/2")[0]
            shows(server, f"step {2 * epoch + 2} · job")

    assert re.search(r"Finishes <t:\d+:R>.*\nLast updated <t:\d+:R>", live["description"], re.S)
    live, first, second, end = server.messages.values()
    assert "step 4/4 (100%) · epoch 2/2" in live["embeds"][0]["description"]
    assert [field["name"] for field in live["embeds"][0]["fields"]] == ["Latest", "Best", "Recent epochs"]
    assert [(m["embeds"][0]["title"], m["embeds"][0]["fields"][0]["value"]) for m in (first, second)] == [
        ("val", "0.5000"),
        ("val", "0.2500"),
    ]
    assert (end["embeds"][0]["title"], end["content"]) == ("✅ job finished", "<@42> <@&7>")
    assert [bool(message.get("flags")) for message in server.messages.values()] == [True, True, True, False]
    for message in (live, end):
        (chart,) = message["attachments"]
        assert server.files[int(chart["id"])].startswith(b"\x89PNG")
    pinging = [
        request["payload"]["allowed_mentions"] for request in writes(server) if request["payload"].get("content")
    ]
    assert [(each["users"], each["roles"], "everyone" in each["parse"]) for each in pinging] == [([42], [7], False)]
    assert warned() == []


def test_no_alert_of_a_flood_is_dropped_and_the_end_does_not_wait_behind_them(server):
    server.mode = "500"
    with patient() as bus:
        with eventbus.track("job", bus=bus) as run:
            for number in range(500):
                run.alert(f"number {number}")
        bus.flush()
        server.mode = "ok"

    assert alerts_in(server) == [f"number {number}" for number in range(500)]
    assert [embed["title"] for embed in server.embeds()[:2]].count("✅ job finished") >= 1


def test_a_companion_that_is_killed_repeats_nothing_loses_nothing_and_edits_the_same_message(remote_server, warned):
    server = remote_server
    with patient() as bus:
        eventbus.track("earlier", bus=bus).finish()
        with eventbus.track("job", bus=bus) as run:
            run.evaluated("val", loss=1)
            run.alert("told")
            wait_until(lambda: alerts_in(server) and server.titled("val") and len(server.titled("earlier fin")) == 2)
            run.step(loss=1)
            shows(server, "step 1")  # a later delivery, so the earlier ones have been noted
            server.mode = "500"
            run.alert("not yet told")
            wait_until(warned)
            (companion,) = companions()
            os.kill(companion, 9)
            wait_until(lambda: len(warned()) > 1)
            server.mode, seen = "ok", len(server.requests)
            run.alert("afterwards")

    assert alerts_in(server) == ["told", "not yet told", "afterwards"]
    assert [len(server.titled(words)) for words in ("val", "✅ job", "✅ earlier", "⏳")] == [1, 2, 2, 0]
    assert "earlier" not in str([request["payload"] for request in server.requests[seen:]])


def test_an_alert_after_the_end_is_told_and_the_end_is_not_repeated(server):
    with patient() as bus:
        bus.emit(ev.RunStart(name="job"))
        bus.emit(ev.Alert(text="first", time=5))
        bus.emit(ev.RunEnd(status="finished"))
        wait_until(lambda: len(server.titled("finished")) == 2)
        bus.emit(ev.Alert(text="late", time=4))

    assert (alerts_in(server), len(server.messages)) == (["first", "late"], 4)


def test_fast_evaluations_are_merged_within_the_rate_limit(server):
    server.bucket = (5, 2)
    with track(edit_seconds=5) as run:
        for step in range(500):
            run.step(loss=1)
            run.evaluated("val", loss=500 - step)

    assert len(server.requests) <= 5
    assert {request["status"] for request in server.requests} == {200}
    assert server.titled("val")[-1]["embeds"][0]["fields"][0]["value"] == "1"


def test_edits_slow_down_as_a_run_gets_long():
    def gap_after(seconds):
        state = state_after([eventbus.events.RunStart(time=0), eventbus.events.Step(step=1, time=seconds)])
        outbox = DiscordOutbox(state, {}, Wanted(True, False, False, False, 5.0))
        outbox.mark_done(Job.LIVE, 0.0)
        return outbox.due_times()[Job.LIVE]

    assert [gap_after(seconds) for seconds in (60, 600, 3600, 86_400)] == [5, 20, 120, 300]


def test_logs_and_samples_are_options(server):
    for options in ({}, {"logs": True, "samples": True, "results": False}):
        server.messages.clear()
        with track(**options) as run:
            run.step(loss=1)
            run.sample("in", "a b", "a c")
            run.evaluated("val", loss=1)
        titles = {embed["title"] for embed in server.embeds()} - {"✅ job finished"}
        assert titles == ({"Training", "Sample"} if options else {"val"})


def test_the_environment_a_thread_and_a_reaction(server, monkeypatch, warned):
    monkeypatch.setenv("DISCORD_WEBHOOK_URL", WEBHOOK_URL.replace("/api/", "/api/v10/") + "?thread_id=555")
    with track({}) as run:
        shows(server, "job")
        server.react(next(iter(server.messages)), "👍", 1)
        run.step(loss=1)

    assert [(m["channel_id"], m["embeds"][0]["title"]) for m in server.messages.values()] == [
        ("555", "✅ job finished")
    ] * 2
    assert warned() == []


def test_in_a_forum_each_run_has_its_own_thread(server):
    server.forum = True
    for name in ("one", "two"):
        track(name=name).finish()

    threads = [message["channel_id"] for message in server.messages.values()]
    assert threads[0] == threads[1] != threads[2] == threads[3]
    assert [r["payload"]["thread_name"] for r in server.requests if "thread_name" in r["payload"]] == ["one", "two"]


@either
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_from_the_environment_is_used(server, login, scheme, monkeypatch):
    monkeypatch.setattr(discord.http.Route, "BASE", f"{scheme}://discord.invalid/api/v10")
    monkeypatch.delenv(f"{scheme}_proxy", raising=False)
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"http://127.0.0.1:{server.port}")
    monkeypatch.setattr(commands, "_REPLAY_PATIENCE_SECONDS", 0.2)
    with pytest.raises(ConnectionError) if scheme == "https" else contextlib.nullcontext():
        replay([Recorded("job").end().path], {"discord": {**login, "edit_seconds": 0.5}})

    assert server.titled("finished") if scheme == "http" else server.requests[0]["path"] == "discord.invalid:443"


@pytest.mark.parametrize(
    ("login", "cause"),
    [
        ({}, "set DISCORD_WEBHOOK_URL"),
        ({"token": BOT_TOKEN}, "set DISCORD_CHANNEL"),
        ({"webhook_url": "https://example.org/hook"}, "should look like"),
        ({"webhook_url": WEBHOOK_URL.replace("discord.com", "relay.invalid")}, "not relay.invalid"),
        ({"webhook_url": WEBHOOK_URL + "y"}, "Invalid Webhook Token"),
        ({**BOT, "token": "a-token-that-is-wrong"}, "Improper token"),
        ({**BOT, "channel": "nowhere"}, "no text channel named #nowhere"),
        ({**BOT, "channel": 123}, "Unknown Channel"),
        (BOT, f"ambiguous, so give its id: {CHANNEL_ID} in lab, 99 in other"),
    ],
)
def test_a_bad_set_up_gives_one_warning_that_names_the_cause(server, warned, login, cause):
    server.guilds[GUILD_ID + 1] = {"name": "other", "channels": {99: "training"}}
    with track(login) as run:
        run.step(loss=1)

    (warning,) = warned()
    assert (cause in warning, server.messages) == (True, {})


@either
def test_rate_limits_then_a_deleted_message_then_a_deleted_channel(server, login, warned):
    def limited_until_refused(call):
        server.mode, server.retry_after, seen = "429", 0.3, len(server.requests)
        result = call()
        wait_until(lambda: any(request["status"] == 429 for request in server.requests[seen:]))
        server.mode = "ok"
        return result

    with limited_until_refused(lambda: track(login)) as run:
        shows(server, "step 0")
        limited_until_refused(lambda: run.step(loss=1))
        shows(server, "step 1")
        pairs = zip(server.requests, server.requests[1:], strict=False)
        assert all(later["time"] - request["time"] >= 0.3 for request, later in pairs if request["status"] == 429)

        server.messages.clear()
        run.step(loss=1)
        shows(server, "step 2")
        assert warned() == []

        server.fail_next(404, 10015 if login is WEBHOOK else 10003)
        run.step(loss=1)
        wait_until(warned)
        sent = len(server.requests)
        run.alert("never sent")

    assert (len(server.requests), len(warned())) == (sent, 1)


@either
def test_huge_and_hostile_content_is_accepted_and_pings_nobody(server, login, warned):
    nasty = "``` 🔥 @everyone <@1> **x** "
    with pytest.raises(RuntimeError), track(login, nasty * 20, logs=True, samples=True) as run:  # noqa: PT012
        for _ in run.epochs(500):
            run.step({f"{nasty}{n}": n for n in range(300)})
        for split in range(12):
            run.evaluated(f"{nasty}{split}", {f"{n}{nasty * 9}": n for n in range(300)})
            run.alert(f"{nasty * 99}\n{nasty * 99}", rule=nasty * 9)
        run.sample(nasty * 99, nasty * 99, "")
        raise RuntimeError(nasty * 400)

    assert ({request["status"] for request in server.requests}, warned()) == ({200}, [])
    assert all(
        r["payload"]["allowed_mentions"]["parse"] == [] and not r["payload"].get("content") for r in writes(server)
    )
    assert not re.search("@everyone|<@1>", json.dumps(server.embeds()))
    assert sum(embed["title"].startswith("⚠️") for embed in server.embeds()) == 12
    crash = server.titled("failed")[-1]
    assert crash["embeds"][-1]["description"].count("```") == 2
    assert (nasty * 400).encode() in server.files[int(crash["attachments"][0]["id"])]


def test_markup_is_escaped():
    assert escaped("# [a](http://b) *c* <t:1> d_e", 99) == r"\# \[a\](http\://b) \*c\* \<t\:1\> d\_e"
    assert escaped("*" * 9, 9) == r"\*\*..."
    assert code("a\n```\nb", 99) == "```\na\nˋˋˋ\nb\n```"


long_text = st.builds(
    lambda text, times: text * times, st.text("a *`@\\\n\0🔥", max_size=6), st.sampled_from([1, 3000])
)
many_metrics = st.builds(
    lambda name, count, value: {f"{n or ''}{name}": value for n in range(count)},
    long_text,
    st.integers(0, 40),
    st.floats(),
)


@seed(4)
@settings(max_examples=120, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(any_event(long_text, many_metrics), min_size=1, max_size=12))
def test_no_events_make_a_message_that_discord_would_refuse(events):
    outbox = DiscordOutbox(state_after(events), {}, Wanted(True, True, True, False, 5.0))
    outbox.add(events, outbox.state)
    while jobs := outbox.due_times():
        post, delivered = outbox.compose(min(jobs))
        sent = [discord.Embed.from_dict(embed).to_dict() for embed in post.embeds]
        validate({"content": "", "embeds": sent, "attachments": [{"size": len(data)} for data in post.files.values()]})
        assert all(embed.get("description", "").count("```") in (0, 2) for embed in sent)
        delivered()


@either
def test_outages_warn_once_each_and_the_crash_report_goes_first(server, login, warned, caplog):
    caplog.set_level(logging.DEBUG)

    def recover_once_asked_again(seen):
        wait_until(lambda: len(server.requests) > seen)
        server.mode = "ok"

    def train():
        with track(login) as run:
            shows(server, "step 0")
            for outage, mode in enumerate(("drop", "500", "dead"), 1):
                server.mode = mode
                if mode == "dead":
                    server.die()
                run.step(loss=1)
                wait_until(lambda: len(warned()) == outage)  # noqa: B023
                server.mode = "ok"
                if mode == "dead":
                    server.revive()
                run.alert(f"after {mode}")
                shows(server, f'"description": "after {mode}"')  # the alert itself, and not the live message
            shows(server, "Last alert")
            server.mode, seen = "hang", len(server.requests)
            run.step(loss=1)
            wait_until(lambda: len(server.requests) > seen)
            threading.Thread(target=recover_once_asked_again, args=(len(server.requests),)).start()
            raise RuntimeError(f"cannot use {next(iter(login.values()))}")

    with pytest.raises(RuntimeError):
        train()

    assert len(warned()) == 3
    assert [request["method"] for request in server.requests[-2:]] == ["POST", "PATCH"]
    assert "RuntimeError" in server.titled("failed")[-1]["embeds"][0]["description"]
    everything = caplog.text + json.dumps(server.embeds()) + str(server.files)
    assert (WEBHOOK_TOKEN in everything, BOT_TOKEN in everything) == (False, False)


def test_a_server_that_does_not_answer_holds_neither_the_loop_nor_the_exit_and_is_told_later(remote_server):
    server = remote_server
    server.mode = "hang"
    result = run_script(f"""
        import sys, time, discord, eventbus
        discord.http.Route.BASE = {server.base!r}
        run = eventbus.track(bus=eventbus.Bus("discord:{WEBHOOK_URL}", close_seconds=1))
        for _ in range(50_000):
            run.step(loss=1)
        print(time.time())
        sys.exit(3)
    """)

    assert (result.returncode, "has not got everything yet" in result.stderr) == (3, True)
    assert time.time() - float(result.stdout) < 8  # well under any timeout of a request or of discord.py
    server.mode = "ok"
    wait_until(lambda: not companions())
    assert any(embed["description"].startswith("At step 50") for embed in server.embeds())


def test_an_uncaught_crash_is_delivered_at_exit_through_a_host_name(remote_server):
    server = remote_server
    result = run_script(f"""
        import discord, eventbus
        discord.http.Route.BASE = {server.base.replace("127.0.0.1", "localhost")!r}
        bus = eventbus.Bus(["discord:{WEBHOOK_URL}", "jsonl:run.jsonl"], close_seconds=100)
        run = eventbus.track(bus=bus, config={{"url": "{WEBHOOK_URL}"}})
        1 / 0
    """)

    assert (result.returncode, "eventbus:" in result.stderr) == (1, False)
    assert "ZeroDivisionError" in server.titled("failed")[-1]["embeds"][0]["description"]
    assert WEBHOOK_TOKEN not in Path("run.jsonl").read_text()


def test_the_token_is_in_no_repr_or_pickle_and_survives_a_copy():
    from eventbus.adapters.lightning import EventBusCallback

    (sink,) = make_sinks({"discord": {**WEBHOOK, **BOT}})
    pickled = pickle.dumps([sink, EventBusCallback(f"discord:{WEBHOOK_URL}")])

    assert not any(token in repr(sink) or token.encode() in pickled for token in (WEBHOOK_TOKEN, BOT_TOKEN))
    assert copy.deepcopy(sink) == sink


def test_only_an_allowed_users_reaction_stops_the_run_and_it_is_acknowledged(remote_server):
    server = remote_server

    def reads():
        return sum("/reactions/" in request["path"] and request["method"] == "GET" for request in server.requests)

    with patient(BOT, stop_users=[42]) as bus, eventbus.track("job", bus=bus) as run:
        wait_until(lambda: any(request["method"] == "PUT" and request["status"] for request in server.requests))
        live = next(iter(server.messages))
        server.react(live, "🛑", 7)
        server.react(live, "👍", 42)
        wait_until(lambda: reads() >= 4)
        assert not run.should_stop
        server.react(live, "🛑", 42)
        shows(server, "User 42 asked the run to stop. It stops")
        assert run.should_stop

    assert len(server.titled("job stopped")) == 2


def test_remote_stop_is_opt_in_and_needs_a_bot(server, warned):
    for login, options in ((BOT, {}), (WEBHOOK, {"stop_users": [42]})):
        with track(login, **options) as run:
            for step in range(1, 4):
                run.step(loss=1)
                shows(server, f"step {step}")
        server.messages.clear()

    assert not any("/messages/" in request["path"] and request["method"] != "PATCH" for request in server.requests)
    assert ["needs a bot" in warning for warning in warned()] == [True]


def test_a_bots_message_is_not_doubled_when_its_reply_is_lost(server):
    with track(BOT, mention=42) as run:
        shows(server, "step 0")
        server.mode = "drop"
        run.alert("once")
        wait_until(lambda: sum(request["method"] == "POST" for request in server.requests) > 3)
        server.mode = "ok"

    assert len(server.titled("user")) == 1


def test_an_evaluation_alone_pings_nobody_and_an_end_is_told_once(server):
    with eventbus.Bus({"discord": {**WEBHOOK, "mention": 42}}) as bus:
        bus.emit(eventbus.events.RunStart(task="evaluate"))
        bus.emit(eventbus.events.RunEnd(status="finished"))
        bus.flush()
        bus.emit(eventbus.events.Step(step=1))

    assert [(message["content"], bool(message["flags"])) for message in server.messages.values()] == [("", True)] * 2


def crash(login, server):
    with pytest.raises(RuntimeError), track(login) as run:  # noqa: PT012
        shows(server, "step 0")
        run.step(loss=2)
        run.step(loss=1)
        wait_until(lambda: any(request["method"] == "PATCH" and request["status"] for request in server.requests))
        raise RuntimeError("planted")


@either
@pytest.mark.parametrize(("status", "code"), [(400, 400001), (403, 50013)])
def test_the_crash_arrives_without_files_where_uploads_are_refused(server, login, status, code, warned):
    server.refuse = lambda request: request["files"] and (status, {"code": code, "message": "No files"}, {})
    crash(login, server)

    assert [embed["title"] for embed in server.embeds()] == ["❌ job failed"] * 2
    assert ["refuses files" in warning for warning in warned()] == [True]
    assert {request["agent"].split()[0] for request in server.requests} == {"DiscordBot"}


@either
@pytest.mark.parametrize("code", [0, 30046])
def test_a_long_limit_on_edits_holds_no_crash_and_leaves_no_message_running(server, login, code, warned):
    limit = 429, {"code": code, "message": "Later", "retry_after": 1336.5, "global": False}, {}
    server.refuse = lambda request: request["method"] == "PATCH" and limit
    crash(login, server)

    assert ([embed["title"] for embed in server.embeds()], warned()) == (["❌ job failed"], [])


def test_a_run_that_ends_just_as_an_edit_is_refused_leaves_no_message_running(server, monkeypatch):
    refused, deliver = threading.Event(), DiscordCourier.deliver

    def deliver_slowly(courier, job, outbox):
        try:
            deliver(courier, job, outbox)
        except TryLater:
            refused.set()
            wait_until(lambda: outbox.state.end)
            raise

    monkeypatch.setattr(DiscordCourier, "deliver", deliver_slowly)
    limit = 429, {"code": 0, "message": "Later", "retry_after": 1336.5, "global": False}, {}
    server.refuse = lambda request: request["method"] == "PATCH" and limit
    with track() as run:
        shows(server, "step 0")
        run.step(loss=1)
        wait_until(refused.is_set)

    assert [embed["title"] for embed in server.embeds()] == ["✅ job finished"]


def test_a_short_limit_on_an_old_message_is_waited_out(server):
    limits = [(429, {"code": 30046, "message": "Later", "retry_after": 0.2, "global": False}, {})]
    server.refuse = lambda request: request["method"] == "PATCH" and limits and limits.pop()
    with track() as run:
        shows(server, "step 0")
        run.step(loss=1)
        shows(server, "step 1")
        assert (limits, len(server.messages)) == ([], 1)


def test_a_channel_of_an_unknown_type_is_passed_over(server):
    server.channel_types[5] = 99
    server.guilds[GUILD_ID]["channels"][5] = "training"
    track(BOT).finish()

    assert {message["channel_id"] for message in server.messages.values()} == {str(CHANNEL_ID)}
