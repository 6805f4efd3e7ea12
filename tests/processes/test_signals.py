"""Signals, sent to real processes."""

import signal

import pytest
from support import kinds, of_kind, run_script

import eventbus
from eventbus._cli.main import main

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2]

# One process imports eventbus, and forks a job for each moment. The jobs get their signals from outside.
MANY_MOMENTS = """
import os, random, signal, sys, time, eventbus
number, handling = int(sys.argv[1]), sys.argv[2]
eventbus.track(sinks="jsonl:warm.jsonl").finish()

class SlowToClose(eventbus.Sink):
    def write(self, events, state): pass
    def close(self): time.sleep(0.03)

def job(path, ready):
    signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    asked = []
    if handling == "exits":
        signal.signal(number, lambda *_: sys.exit(0))
    with eventbus.track(sinks=[f"jsonl:{path}", SlowToClose()], total_steps=40) as run:
        if handling == "breaks":
            signal.signal(number, lambda *_: asked.append(1))
        os.write(ready, b".")
        for _ in range(20):
            run.step(loss=1), run.message("x"), run.step(loss=1), run.evaluated("val", loss=1)
            time.sleep(0.001)
            if asked:
                break

for moment in range(12):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        job(f"{moment}.jsonl", writer)
        break
    os.read(reader, 1)
    time.sleep(0.06 * (moment / 11) ** 2)
    os.kill(child, number)
    if moment % 2:
        time.sleep(random.Random(moment).uniform(0, 0.002))
        os.kill(child, number)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.parametrize("number", SIGNALS, ids=lambda each: each.name)
@pytest.mark.parametrize("handling", ["default", "exits", "breaks"])
def test_a_signal_at_any_moment_leaves_one_true_end_and_every_step(number, handling):
    result = run_script(MANY_MOMENTS, str(int(number)), handling)

    codes, ends = list(map(int, result.stdout.split())), []
    for moment in range(12):
        *events, end = eventbus.read_events(f"{moment}.jsonl")
        ends.append(end)
        assert (end.kind, "run_end" in kinds(events)) == ("run_end", False), result.stderr
        assert [event.step for event in events if event.kind == "step"] == list(range(1, end.step + 1))
        assert end.status == "interrupted" or (end.status, end.step) == ("finished", 40)
        if handling == "default" and end.status == "interrupted":
            assert codes[moment] in (-number, 1)
    assert (ends[0].status, ends[0].step < 40) == ("interrupted", True)


# A run gets a signal, and its handler starts to exit. A second one then comes at each call or return in turn.
SECOND_SIGNAL = """
import itertools, os, signal, sys, eventbus
eventbus.track(sinks="jsonl:warm.jsonl").finish()

def job(moment):
    moments = itertools.count()
    def interrupt(frame, event, _):
        if event in ("call", "c_return") and next(moments) == moment:
            {second}
    signal.signal(signal.SIGINT, lambda *_: sys.exit(0))
    with eventbus.track(sinks=f"jsonl:{{moment}}.jsonl", total_steps=2, system=False) as run:
        run.step()
        sys.setswitchinterval(10)  # keeps our threads from seeing the first signal before the run starts to end
        try:
            os.kill(os.getpid(), signal.SIGINT)
        finally:
            sys.setprofile(interrupt)

for moment in range({moments}):
    if not (child := os.fork()):
        job(moment)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.parametrize(
    ("second", "code"),
    [("sys.exit(0)", 0), ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM)],
    ids=["exits", "kills"],
)
def test_a_second_signal_while_the_status_is_decided_does_not_hide_the_first(second, code):
    moments = 30
    result = run_script(SECOND_SIGNAL.format(second=second, moments=moments))

    ends = [of_kind(eventbus.read_events(f"{moment}.jsonl"), "run_end") for moment in range(moments)]
    assert [[end.status for end in each] for each in ends] == [["interrupted"]] * moments, result.stderr
    assert result.stdout.split() == [str(int(code))] * moments


def end_of(code, start="total_steps=1000"):
    prelude = "import asyncio, atexit, os, signal, sys, time, eventbus\n"
    prelude += f"def track(): return eventbus.track(sinks='jsonl:run.jsonl', {start})\n"
    result = run_script(prelude + code)
    return list(eventbus.read_events("run.jsonl"))[-1], result


def test_a_signal_that_only_asked_for_a_checkpoint_long_ago_is_no_interruption():
    code = """
signal.signal(signal.SIGUSR1, lambda *_: None)
with track() as run:
    os.kill(os.getpid(), signal.SIGUSR1)
    for _ in range(100):
        run.step()
"""
    assert end_of(code, start="")[0].status == "finished"


@pytest.mark.parametrize("order", ["listen(); run = track()", "run = track(); listen()"])
def test_asyncios_handler_runs_and_we_see_its_signal(order):
    end, result = end_of(f"""
async def main():
    asked = asyncio.Event()
    listen = lambda: asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asked.set)
    {order}
    with run:
        run.step()
        os.kill(os.getpid(), signal.SIGTERM)
        await asyncio.wait_for(asked.wait(), 20)
    asked.clear()
    os.kill(os.getpid(), signal.SIGTERM)
    await asyncio.wait_for(asked.wait(), 20)
asyncio.run(main())
""")
    assert (end.status, result.returncode) == ("interrupted", 0), result.stderr


def test_a_handler_that_was_set_from_c_is_left_alone():
    end, result = end_of("""
import faulthandler
faulthandler.register(signal.SIGUSR1)
with track() as run:
    os.kill(os.getpid(), signal.SIGUSR1)
""")
    assert (end.status, result.returncode, "most recent call first" in result.stderr) == ("finished", 0, True)


def test_a_program_finds_no_handler_of_ours_on_sigusr1():
    end, result = end_of("""
with track() as run:
    before = signal.signal(signal.SIGUSR1, lambda *given: before(*given) if callable(before) else sys.exit(143))
    assert before is signal.SIG_DFL
    run.step()
    os.kill(os.getpid(), signal.SIGUSR1)
""")
    assert (end.status, result.returncode) == ("interrupted", 143), result.stderr


def test_a_handler_that_kills_the_process_itself_still_reads_as_interrupted(capfd):
    _, result = end_of("""
with track() as run:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
    run.step()
    os.kill(os.getpid(), signal.SIGTERM)
""")
    assert (result.returncode, main(["replay", "run.jsonl"])) == (1, 0)
    assert "interrupted at step 1/1000" in capfd.readouterr().out


@pytest.mark.parametrize(("ending", "status"), [("1 / 0", "failed"), ("sys.exit(3)", "unknown")])
def test_finish_as_an_exit_handler_does_not_call_a_death_finished(ending, status):
    assert end_of(f"run = track(); atexit.register(run.finish); run.step(); {ending}")[0].status == status


def test_signals_to_forked_children_kill_them_and_never_the_parent():
    end, result = end_of("""
import multiprocessing
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup would leave it ignored
with track() as run:
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1) * 10:
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
        child.start()
        os.kill(child.pid, number)
        child.join()
        assert child.exitcode == -number
    for _ in range(5):
        with multiprocessing.get_context("fork").Pool(4) as pool:
            pool.map(abs, [1])
""")
    assert (end.status, result.returncode) == ("finished", 0), result.stderr


def test_sigterm_during_finish_waits_for_the_sinks_and_no_longer():
    end, result = end_of("""
class Interrupted(eventbus.Sink):
    def write(self, events, state): pass
    def close(self):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.2)
        print("closed", flush=True)
eventbus.Bus.__init__.__kwdefaults__["close_seconds"] = 1000
eventbus.track(sinks=["jsonl:run.jsonl", Interrupted()]).finish()
""")
    assert (end.status, result.returncode, result.stdout) == ("finished", -signal.SIGTERM, "closed\n")
