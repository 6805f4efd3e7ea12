"""What a command prints under `eventbus run`, with real processes and a real terminal."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pexpect
import pytest
from support import of_kind, script, wait_until

import eventbus
from eventbus._launch.output import JobOutput
from eventbus._launch.tap import Tap

RUN = [sys.executable, "-m", "eventbus", "run", "--sinks", "jsonl"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture(autouse=True)
def with_pythons_own_buffering(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


def run(*words, **more):
    return subprocess.run([*RUN, *words], **{**PIPES, **more}, timeout=60)


def kept(folder="*"):
    logs = sorted(Path("runs").glob(f"{folder}/attempt-*.log"))
    return [line.partition(" ")[2] for path in logs for line in path.read_text().splitlines()]


def last_end():
    return of_kind(eventbus.read_events(max(Path("runs").glob("*/*.jsonl"))), "run_end")[-1]


@contextlib.contextmanager
def in_terminal(command):
    """The command has the terminal as its controlling one, as it would from a shell."""
    command = ["env", "--default-signal", "TERM=xterm", *command]
    with pexpect.spawn(command[0], command[1:], dimensions=(24, 80), encoding="utf-8", timeout=60) as terminal:
        yield terminal


def test_c_code_and_children_are_kept_and_masked_while_the_streams_stay_apart_and_whole():
    source = """
        import ctypes, os, sys
        print("python", sys.argv[2])
        ctypes.CDLL(None).dprintf(2, b"c\\n")
        os.system("printf 'child 1\\\\rchild 2'")
    """
    result = run("--", *script(source), "--api-key", "abcdefgh12345678", text=False)

    assert (result.stdout, result.stderr) == (b"python abcdefgh12345678\nchild 1\rchild 2", b"c\n")
    assert sorted(kept()) == ["c", "child 2", "python ***"]
    assert last_end().error is None


def test_streams_that_go_to_one_file_keep_their_order():
    with open("both", "w") as file:
        run("--", "sh", "-c", "for n in $(seq 200); do echo $n; echo e$n >&2; done", stdout=file, stderr=file)

    assert kept() == Path("both").read_text().split() == [f"{e}{n}" for n in range(1, 201) for e in ("", "e")]


def test_a_death_with_no_traceback_has_its_last_lines_as_its_cause_and_no_others():
    source = """
        import os
        for number in range(100):
            print("line", number)
        print("no GPU for password=hunter2hunter2")
        os.kill(os.getpid(), 9)
    """
    assert run("--", *script(source)).returncode == -9

    lines = [f"line {number}" for number in range(81, 100)]
    assert last_end().error.traceback.splitlines()[1:] == [*lines, "no GPU for password=***"]
    assert "line 80" not in next(Path("runs").glob("*/*.jsonl")).read_text()


@pytest.mark.parametrize(("flags", "option"), [(["--no-output"], ""), ([], "output=False")])
def test_it_can_be_turned_off(flags, option):
    source = f"import eventbus, os; eventbus.track(sinks=[], {option}); print('printed', flush=True); os._exit(3)"

    assert run(*flags, "--", *script(source)).stdout == "printed\n"
    assert (kept(), last_end().error.traceback) == ([], "")


def test_a_process_that_is_killed_behind_a_shell_has_its_last_lines_too():
    script(
        "import eventbus, os; eventbus.track(sinks=[]).bus.flush(); print('bye', flush=True); os.kill(os.getpid(), 9)"
    )
    run("--", "sh", "-c", f"{sys.executable} script.py | cat")

    assert (last_end().status, "bye" in last_end().error.traceback.splitlines()) == ("unknown", True)


def test_each_attempt_gets_the_lines_of_its_time_and_those_around_it():
    source = """
        import eventbus
        for name in ("a", "b"):
            input(f"before {name}\\n")
            with eventbus.track(name, sinks=[]):
                input(f"in {name}\\n")
        print("after")
    """
    with subprocess.Popen([*RUN, "--", *script(source)], **PIPES) as process:
        for _ in range(4):
            if process.stdout.readline() == "in a\n":
                wait_until(lambda: "in a" in kept())  # it is written while the job runs
            print(file=process.stdin, flush=True)
        process.communicate(timeout=60)

    assert (kept("a-*"), kept("b-*")) == (["before a", "in a", "before b"], ["before b", "in b", "after"])


def test_the_supervisor_gets_every_line_with_its_time_even_if_it_was_not_listening(capfd):
    command, began = ["sh", "-c", "seq -f %050g 150000; printf unfinished"], time.time()
    with contextlib.closing(Tap(is_wanted=True)) as tap:
        tap.start(command, dict(os.environ)).wait(60)
        output = JobOutput(tap, command, ".")
        lines = [*wait_until(output.new_lines), *output.remaining_lines()]

    assert [line.text for line in lines] == [*(f"{n:050}" for n in range(1, 150_001)), "unfinished"]
    assert began < lines[0].time < lines[-1].time < time.time()
    assert output.last_lines()[-1] == "unfinished"


def test_a_flood_that_the_supervisor_misses_keeps_its_end_and_is_counted():
    source = """
        import os, signal
        os.kill(os.getppid(), signal.SIGSTOP)
        for _ in range(900):
            print("x" * 99_999)
        print("last")
        os.kill(os.getppid(), signal.SIGCONT)
    """
    run("--", *script(source), stdout=subprocess.DEVNULL)

    gaps = [int(gap[1]) for text in kept() if (gap := re.fullmatch(r"\[eventbus: (\d+) lines .*", text))]
    assert (sum(gaps) + len(kept()) - len(gaps), kept()[-1]) == (901, "last")


def test_the_command_prints_on_after_the_supervisor_is_killed():
    with subprocess.Popen(
        [*RUN, "--", "sh", "-c", "echo ready; read go; seq 100000; echo end >&2"], **PIPES
    ) as process:
        process.stdout.readline()
        process.kill()
        process.wait()
        printed, errors = process.communicate("go\n", timeout=60)

    assert (printed.split()[-1], errors) == ("100000", "end\n")


def test_last_words_after_a_signal_to_the_whole_job_are_passed_on_and_kept():
    command = ["sh", "-c", "trap 'echo saved; exit' TERM; echo ready; read never"]
    with subprocess.Popen([*RUN, "--", *command], **PIPES, start_new_session=True) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGTERM)
        assert process.stdout.read() == "saved\n"

    assert kept() == ["ready", "saved"]


def test_a_reader_that_leaves_is_noticed_by_the_command():
    with subprocess.Popen([*RUN, "--", "sh", "-c", "while :; do echo y; done"], **PIPES) as process:
        process.stdout.readline()
        process.stdout.close()

        assert process.wait(60) == -signal.SIGPIPE


def test_a_full_disk_under_the_output_does_not_break_the_command():
    with open("/dev/full", "w") as full:
        assert run("--", "seq", "30000", stdout=full).returncode == 0

    assert len(kept()) == 30_000


def test_a_child_in_the_background_holds_up_no_exit_and_still_prints():
    os.mkfifo("go")
    with subprocess.Popen([*RUN, "--", "sh", "-c", "(read line < go; echo late) & echo early"], **PIPES) as process:
        assert (process.wait(9), kept()) == (0, ["early"])
        Path("go").write_text("\n")

        assert process.stdout.read() == "early\nlate\n"


def test_the_command_sees_a_terminal_with_its_size_as_that_changes():
    source = """
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
        print([os.isatty(each) for each in (0, 1, 2)], *os.get_terminal_size(1))
        while os.get_terminal_size(1).columns == 80:
            signal.sigwait([signal.SIGWINCH])
        print("now", *os.get_terminal_size(2))
    """
    with in_terminal([*RUN, "--", *script(source)]) as terminal:
        assert terminal.readline() == "[True, True, True] 80 24\r\n"
        terminal.setwinsize(30, 100)
        assert terminal.read() == "now 100 30\r\n"


def test_a_debugger_works_with_its_history_and_through_ctrl_z():
    script("breakpoint()\nprint('went', 'on')")
    with in_terminal(["PS1=shell>", "HISTFILE=history", "bash", "--norc", "-i"]) as terminal:
        for awaited, typed in [
            ("shell>", " ".join([*RUN, "--", "script.py\n"])),
            ("(Pdb) ", "p 6 * 7\n"),
            ("42\r\n(Pdb) ", "\x1b[A0\n"),
            ("420\r\n(Pdb) ", "\x1a"),
            ("Stopped", "fg\n"),
            ("script.py\r\n", "c\n"),
            ("went on", ""),
            ("shell>", "exit\n"),
        ]:
            terminal.expect_exact(awaited)
            terminal.send(typed)

    assert {"42", "420", "went on"} <= set(kept())


def test_a_curses_program_gets_single_keys_and_leaves_the_terminal_as_it_was():
    source = """
        import curses
        print("got", curses.wrapper(lambda screen: (screen.addstr("press"), screen.getkey())[1]))
        print("then", input("line?"))
    """
    with in_terminal([*RUN, "--", *script(source)]) as terminal:
        terminal.expect_exact("press")
        terminal.send("k")
        terminal.expect_exact("got k\r\nline?")
        terminal.send("typed\r")
        assert terminal.read() == "typed\r\nthen typed\r\n"
