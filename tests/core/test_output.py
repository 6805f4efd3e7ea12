"""What a program prints, as the record keeps it with `track`."""

import gc
import io
import logging
import os
import re
import signal
import sys
import threading
import weakref
from pathlib import Path

import pytest
from support import run_in_terminal, run_script, script, wait_until

import eventbus
from eventbus._record import output_file
from eventbus._record.output_file import OutputFile
from eventbus._record.printed import Line, Printed
from eventbus._run import output
from eventbus._support import secrets


def kept(pattern="runs/*/*.log"):
    return [line.partition(" ")[2] for path in sorted(Path().glob(pattern)) for line in path.read_text().splitlines()]


def accounted_for(texts):
    """The numbered lines that are there, with a None for each that is said to be left out."""
    found = []
    for text in texts:
        gap = re.fullmatch(r"\[eventbus: (\d+) lines are left out here\]", text)
        found += [None] * int(gap[1]) if gap else [int(text)]
    return found


KEY = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBg\nkqhk+w==\n-----END PRIVATE KEY-----\nafter\n"
SHOWN = {
    "one\r\n\ntwo": ["one", "", "two"],
    "\r 10%|#  |\r100%|###|\n": ["100%|###|"],
    "\r10%\r   \rprinted\n\r20%\r": ["printed", "20%"],
    "\r10%\r\x1b[K": [],
    "\x1b[1;31mred\x1b[0m \x1b]8;;file:///a\x1b\\link\x1b]8;;\x1b\\\x1b(B\a\n": ["red link"],
    "1/2\b\b\b\r2/2\nab\bc\n": ["2/2", "ac"],
    "\router 0\n\rinner 0\x1b[A\n\rinner 1\x1b[A\router 1": ["outer 1", "inner 1"],
    "a 0\nb 0\r\x1b[2K\x1b[1A\x1b[2Ka 1\nb 1\n": ["a 1", "b 1"],
    "api_key=\x1b[1mabcd1234efgh\x1b[0m\n": ["api_key=***"],
    "password=12345\npassword=123456\npassword=654321\n": ["password=12345", "password=***", "password=***"],
    "secrets:\n  db: hunter2\nlr: 1\n": ["secrets:", "***", "lr: 1"],
    KEY: ["-----BEGIN PRIVATE KEY-----", "***", "***", "-----END PRIVATE KEY-----", "after"],
    "a name \udcff\n": ["a name \\udcff"],
}


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize("text", SHOWN, ids=range(len(SHOWN)))
def test_lines_are_as_a_terminal_leaves_them_and_masked_however_they_are_split(text, size):
    printed = Printed()
    for at in range(0, len(text), size):
        printed.add(1, 0.0, text[at : at + size])

    assert [line.text for line in printed.take_all()] == SHOWN[text]


def test_a_known_secret_is_masked_in_a_line_that_looks_like_a_harmless_one(monkeypatch):
    monkeypatch.setattr(secrets, "_remembered", {"123456789012"})
    printed = Printed()
    printed.add(1, 0.0, "got 999999999999\ngot 123456789012\n" + "x" * 9_990 + "123456789012" + "x" * 99_999)

    assert [line.text[-12:] for line in printed.take_all()] == ["999999999999", "got ***", "xx***xxxx..."]


def test_rows_that_are_being_redrawn_are_not_finished_and_streams_stay_apart():
    printed = Printed()
    printed.add(1, 0.0, "half ")
    printed.add(2, 1.0, "a 0\nb 0\x1b[A\ra 1\nb 1")
    printed.add(1, 1.1, "and whole\n")
    assert printed.take_finished(1.2) == [Line(1.1, "half and whole")]

    printed.add(2, 1.3, "\x1b[A\ra 2\nb 2\n")
    assert printed.take_finished(5.0) == [Line(1.3, "a 2"), Line(1.3, "b 2")]
    assert printed.take_all() == []


@pytest.mark.parametrize("batch", [1, 37, 2000])
def test_the_file_keeps_the_start_and_the_end_within_its_size_and_counts_the_rest(batch):
    file = OutputFile(most_bytes=5000)
    for first in range(0, 2000, batch):
        file.add(Line(86_400.25, str(n)) for n in range(first, min(2000, first + batch)))
        file.save(Path("attempt-1.jsonl"))
        assert os.path.getsize("attempt-1.log") <= 5000

    found = accounted_for(kept("*.log"))
    assert Path("attempt-1.log").read_text().startswith("1970-01-02T00:00:00.250Z 0\n")
    assert (len(found), found[:30], found[-60:]) == (2000, list(range(30)), list(range(1940, 2000)))
    assert sum("left out" in text for text in kept("*.log")) == 1


def test_what_could_not_be_written_is_written_later_or_told(warned):
    file, events = OutputFile(), Path("later/attempt-1.jsonl")
    file.add([Line(0.0, "one")])
    file.save(events)
    file.close()
    assert warned() == ["eventbus: later/attempt-1.log lacks some of the output: No such file or directory"]

    events.parent.mkdir()
    file.save(events)
    Path("later/attempt-1.log").unlink()
    file.add([Line(0.0, "two")])
    file.save(events)
    assert kept("later/*.log") == ["one", "two"]


def test_prints_and_an_earlier_logging_handler_are_kept_while_the_run_lasts(capfd):
    logger, streams = logging.Logger("earlier"), (sys.stdout, sys.stderr)
    logger.addHandler(logging.StreamHandler())
    print("before")
    with eventbus.track(sinks=[]):
        print("printed", 1)
        wait_until(lambda: kept() == ["printed 1"])
        logger.warning("logged")
        print("unfinished", end="")
    print("after")

    assert kept("runs/*/attempt-1.log") == ["printed 1", "logged", "unfinished"]
    assert capfd.readouterr() == ("before\nprinted 1\nunfinishedafter\n", "logged\n")
    assert (sys.stdout, sys.stderr) == streams
    assert "write" not in vars(sys.stdout)


@pytest.mark.parametrize("options", [{"output": False}, {"folder": False}])
def test_it_can_be_turned_off(options):
    with eventbus.track(sinks=[], **options):
        print("printed")
        assert "write" not in vars(sys.stdout)

    assert kept() == []


def test_a_tee_of_the_programs_own_is_kept_once(monkeypatch):
    class Tee(io.TextIOBase):
        def write(self, text):
            return sys.__stdout__.write(text)

    monkeypatch.setattr(sys, "stdout", Tee())
    with eventbus.track(sinks=[]):
        print("once")

    assert kept() == ["once"]


def test_the_file_goes_with_an_attempt_that_turns_out_to_be_of_another_run():
    with eventbus.track("job", id="a", sinks=[]) as run:
        run.step(loss=1)
    with eventbus.track("job", id="a", sinks=[]) as run:
        print("afresh")
        wait_until(kept)
        run.step(loss=1)

    (log,) = Path("runs").glob("*/*.log")
    assert (kept(), log.with_suffix(".jsonl").exists(), len(os.listdir("runs"))) == (["afresh"], True, 2)


def test_a_hung_disk_holds_up_no_print_and_what_it_costs_is_counted(monkeypatch):
    entered, released, replace_file = threading.Event(), threading.Event(), output_file.replace_file
    monkeypatch.setattr(output_file, "replace_file", lambda *a: (entered.set(), released.wait(60), replace_file(*a)))
    monkeypatch.setattr(output, "_MOST_WAITING_BYTES", 10_000)
    with eventbus.track(sinks=[]):
        print(0)
        entered.wait(60)
        for number in range(1, 1000):
            print(number)
        released.set()

    found = accounted_for(kept())
    assert (len(found), found[:2], found[-20:]) == (1000, [0, None], list(range(980, 1000)))


@pytest.mark.parametrize(
    ("ending", "code", "last"),
    [
        ("1 / 0", 1, "ZeroDivisionError: division by zero"),
        ("os.kill(os.getpid(), 15); time.sleep(60)", -signal.SIGTERM, "printed"),
        ("os.wait() if os.fork() else print('in the child')", 0, "printed"),
    ],
)
def test_the_last_lines_are_kept_when_the_process_ends_with_its_run_open(ending, code, last):
    source = f"import eventbus, os, time\neventbus.track(sinks=[])\nprint('printed')\n{ending}"
    result = run_script(source, env={"PYTHONWARNINGS": "ignore"})  # from 3.12, Python warns of a fork beside threads

    assert (result.returncode, kept()[0], kept()[-1]) == (code, "printed", last)


def test_on_a_terminal_a_debugger_works_and_a_bar_is_kept_as_its_last_state():
    source = """
        import eventbus, sys, tqdm
        with eventbus.track(total_steps=3) as run:
            for step in tqdm.trange(3, mininterval=0, position=0, bar_format="bar {n}"):
                run.step(loss=1)
                print("step", step)
            breakpoint()
            print(sys.stdout.isatty())
    """
    run_in_terminal(script(source), typed=[("(Pdb)", "p 6 * 7\n"), ("(Pdb)", "c\n")])

    assert [text for text in kept() if not text.startswith((">", "->"))] == [
        *("step 0", "step 1", "step 2", "bar 3", "42", "True")
    ]


def test_a_run_that_has_ended_is_let_go():
    run = eventbus.track(sinks=[])
    run.step(loss=1), run.finish()
    bus = weakref.ref(run.bus)
    del run

    wait_until(lambda: gc.collect() >= 0 and bus() is None)
