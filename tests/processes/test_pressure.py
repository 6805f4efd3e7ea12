"""Floods, stuck readers and huge lines. These need no extras, but take seconds each."""

import gc
import os
import pty
import subprocess
import threading
from pathlib import Path

import pytest
from support import StuckSink, kinds, of_kind, run_script, script

import eventbus
from eventbus._bus import backlog
from eventbus._state.rows import Block


@pytest.mark.parametrize(("overflow", "steps"), [("drop", 1_000_000), ("wait", 200_000)])
def test_a_stuck_sink_holds_bounded_memory_and_its_loss_is_counted(overflow, steps, warned):
    stuck = StuckSink(overflow)
    with eventbus.track(sinks=[stuck], alerts=False, system=False) as run:
        stuck.entered.wait()
        run.alert("keep me")
        run.evaluated("val", loss=1)
        for _ in range(steps):
            run.step(loss=0.5)
        held = sum(len(thing) for thing in gc.get_objects() if type(thing) is Block)
        stuck.release.set()

    missed = steps - len(of_kind(stuck.events, "step"))
    assert held < 2 * backlog.CAPACITY_BYTES / 1000
    assert {"run_start", "alert", "eval_end", "run_end"} <= set(kinds(stuck.events))
    assert of_kind(stuck.events, "step")[-1].step == steps
    assert f"missed {missed:,} events" in warned()[-1]
    assert sum(int(e.text.split()[0].replace(",", "")) for e in of_kind(stuck.events, "message")) == missed


def test_nothing_follows_the_end_whichever_thread_reports(bus, recorder):
    for _ in range(30):
        run = eventbus.track(bus=bus, system=False)
        going = threading.Event()
        going.set()

        def chatter(run=run, going=going):
            while going.is_set():
                run.message("prefetching")

        (thread := threading.Thread(target=chatter)).start()
        run.finish()
        going.clear()
        thread.join()
        bus.flush()
        assert recorder.events[-1].kind == "run_end"


@pytest.mark.parametrize("stream", ["pipe", "terminal"])
def test_output_that_nobody_reads_holds_up_neither_training_nor_its_bar_nor_the_exit(stream):
    command = script("""
        import os, eventbus
        from tqdm import tqdm
        sinks = ["terminal", {"tqdm": {"live": True}}, "jsonl:run.jsonl"]
        with eventbus.Bus(sinks, close_seconds=1) as bus, eventbus.track(bus=bus) as run:
            for step in tqdm(range(3000), file=open(os.devnull, "w"), mininterval=0):
                run.step({"loss": 1, f"note{step % 900}": "no number, so a warning"})
                run.message("x" * 200)
    """)
    ours, theirs = os.pipe() if stream == "pipe" else pty.openpty()
    assert subprocess.run(command, stdout=theirs, stderr=theirs, timeout=100).returncode == 0
    os.close(ours)
    os.close(theirs)

    end = list(eventbus.read_events("run.jsonl"))[-1]
    assert (end.status, end.step) == ("finished", 3000)


@pytest.mark.parametrize("part", ["[]", "{}", "0", '"a":{}', '"%d":"x"', '"%d":0'])
def test_a_malformed_line_takes_memory_in_proportion_to_its_size(part):
    parts = ",".join(part.replace("%d", str(n)) for n in range(2**23 // (len(part) + 1 + 4 * ("%d" in part))))
    Path("bad.jsonl").write_text(
        '{"kind":"run_start","run":"a"}\n{"kind":"step","run":"a","step":-1,"metrics":'
        + (f"{{{parts}}}}}" if ":" in part else f"[{parts}]}}")
    )
    result = run_script("""
        import eventbus
        peak = lambda: int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) >> 10
        before = peak()
        print(len(list(eventbus.read_events("bad.jsonl"))), peak() - before)
    """)

    count, mebibytes = map(int, result.stdout.split())
    assert (count, "line 2: skipped" in result.stderr) == (1, True)
    assert mebibytes < 50 * 8


def test_a_run_that_starts_on_a_full_disk_is_recorded_once_there_is_room():
    result = run_script("""
        import resource, signal, eventbus
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        with eventbus.track("job") as run:
            run.step(loss=2)
            assert not run.bus.flush()
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            run.step(loss=1)
    """)

    assert "recorded only once there is room" in result.stderr
    assert [row["loss"] for row in eventbus.read_metrics("runs")] == [2, 1]
    assert [run["status"] for run in eventbus.read_runs()] == ["finished"]
