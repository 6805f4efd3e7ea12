import signal
import subprocess
from pathlib import Path

import pytest
from support import board_scalars, kinds, of_kind, run_script, script, wait_until

import eventbus

PRELUDE = """
import ctypes, multiprocessing, os, signal, sys, threading, time
import eventbus
def start(*more):
    run = eventbus.track("job", sinks=["jsonl:run.jsonl", *more])
    for loss in range(100):
        run.step(loss=loss)
    return run
def send(number):
    os.kill(os.getpid(), number)
    time.sleep(30)
"""

ENDINGS = {
    "return": ("with start(): pass", 0, "finished", None),
    "exception": ("with start(): 1 / 0", 1, "failed", "ZeroDivisionError"),
    "exit code": ("with start(): sys.exit(3)", 3, "failed", "SystemExit"),
    "ctrl-c": ("with start(): send(signal.SIGINT)", -signal.SIGINT, "interrupted", "KeyboardInterrupt"),
    "sigterm": ("with start(): send(signal.SIGTERM)", -signal.SIGTERM, "interrupted", None),
    "no finish": ("start()", 0, "unknown", None),
    "no finish, exit code": ("start(); sys.exit(3)", 3, "unknown", None),
    "no finish, exception": ("start(); 1 / 0", 1, "failed", "ZeroDivisionError"),
    "no finish, ctrl-c": ("start(); send(signal.SIGINT)", -signal.SIGINT, "interrupted", "KeyboardInterrupt"),
    "no finish, in a child": (
        "child = multiprocessing.get_context('fork').Process(target=start); child.start(); child.join()",
        *(0, "unknown", None),
    ),
    "the user's handler exits": (
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))\nwith start(): send(signal.SIGTERM)",
        *(7, "interrupted", "SystemExit"),
    ),
    "the user's handler sets a flag": (
        "seen = []; signal.signal(signal.SIGTERM, lambda *_: seen.append(1))\n"
        "with start(): os.kill(os.getpid(), signal.SIGTERM)\nassert seen",
        *(0, "interrupted", None),
    ),
    "sigterm while stuck in C": (
        "mutex = ctypes.create_string_buffer(64); lock = ctypes.CDLL(None).pthread_mutex_lock; lock(mutex)\n"
        "with start(): threading.Timer(0.2, send, [signal.SIGTERM]).start(); lock(mutex)",
        *(-signal.SIGTERM, "interrupted", None),
    ),
}


@pytest.mark.parametrize(("code", "exit_code", "status", "error"), ENDINGS.values(), ids=ENDINGS)
def test_each_way_of_ending_gives_one_true_end(code, exit_code, status, error):
    result = run_script(f"{PRELUDE}signal.signal(signal.SIGINT, signal.default_int_handler)\n{code}", timeout=25)

    events = list(eventbus.read_events("run.jsonl"))
    assert result.returncode == exit_code, result.stderr
    assert kinds(events) == ["run_start", *["step"] * 100, "run_end"]
    assert (events[-1].status, events[-1].error and events[-1].error.type) == (status, error)


@pytest.mark.parametrize("ending", ["send(signal.SIGTERM)", "1 / 0"])
def test_the_last_points_reach_tensorboard(ending):
    run_script(f"{PRELUDE}start('tensorboard:board'); {ending}")

    assert len(board_scalars("board")["train/loss"]) == 100


def test_our_signal_handling_is_removed_at_the_end():
    result = run_script("""
        import signal, eventbus
        before = signal.getsignal(signal.SIGTERM)
        with eventbus.track():
            assert signal.getsignal(signal.SIGTERM) != before
        assert (signal.getsignal(signal.SIGTERM), signal.set_wakeup_fd(-1)) == (before, -1)
    """)

    assert result.returncode == 0, result.stderr


def test_a_stuck_sink_does_not_hold_up_the_exit():
    result = run_script("""
        import threading, eventbus
        class Stuck(eventbus.Sink):
            def write(self, events, state):
                threading.Event().wait()
        run = eventbus.track(bus=eventbus.Bus([Stuck(), Stuck(), "jsonl:run.jsonl"], close_seconds=1))
        raise SystemExit(5)
    """)

    assert result.returncode == 5
    assert kinds(eventbus.read_events("run.jsonl")) == ["run_start", "run_end"]


def test_after_sigkill_the_file_opens_and_a_restart_appends_after_a_torn_line(warned):
    with subprocess.Popen(script(f"{PRELUDE}start(); time.sleep(60)")) as process:
        wait_until(lambda: Path("run.jsonl").exists() and Path("run.jsonl").read_text().count("\n") == 101)
        # The record too, which another thread writes. The restart looks there for its run.
        wait_until(lambda: [file.read_text().count('"kind":"step"') for file in Path().rglob("*.jsonl")] == [100, 100])
        process.kill()
    with open("run.jsonl", "a") as file:
        file.write('{"kind":"step","ru')
    eventbus.track("job", sinks="jsonl:run.jsonl", start_step=100).finish()

    assert kinds(eventbus.read_events("run.jsonl")) == ["run_start", *["step"] * 100, "run_start", "run_end"]
    assert warned() == ["eventbus: run.jsonl, line 102: skipped a torn line"]


@pytest.mark.parametrize("leave", ["sys.exit(0)", "os._exit(0)", "run.finish(); sys.exit(0)", "send(signal.SIGTERM)"])
def test_a_forked_child_neither_blocks_nor_ends_the_run(leave):
    result = run_script(f"""{PRELUDE}
with start("tqdm") as run:
    if os.fork() == 0:
        for _ in range(5000):
            run.log(child=1)
        run.bus.flush()
        {leave}
    os.wait()
    run.step(loss=0)
""")

    events = list(eventbus.read_events("run.jsonl"))
    assert result.returncode == 0
    assert kinds(events) == ["run_start", *["step"] * 101, "run_end"]
    assert of_kind(events, "run_end")[0].status == "finished"


def test_sigterm_between_passes_of_unknown_number_is_no_finish():
    run_script("""
        import os, signal, eventbus
        signal.signal(signal.SIGTERM, lambda *_: None)
        with eventbus.track(sinks="jsonl:run.jsonl") as run:
            for _ in run.batches(range(3)):
                run.step()
            os.kill(os.getpid(), signal.SIGTERM)
    """)

    assert list(eventbus.read_events("run.jsonl"))[-1].status == "interrupted"
