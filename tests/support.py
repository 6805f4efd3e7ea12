"""Helpers that several test modules share."""

import contextlib
import fcntl
import os
import pty
import random
import shutil
import socket
import struct
import subprocess
import sys
import termios
import textwrap
import threading
import time
import urllib.request
from pathlib import Path

import eventbus
from eventbus._state.fold import RunFold, stand_in_start

ROOT = Path(__file__).parent.parent
FORMAT_1 = ROOT / "tests/data/format-1.jsonl"


class Clock:
    def __init__(self, now=1_800_000_000.0):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


class StuckSink(eventbus.Sink):
    """Blocks in its first write until released."""

    def __init__(self, overflow="drop"):
        self.overflow = overflow
        self.entered, self.release = threading.Event(), threading.Event()
        self.events = []

    def write(self, events, state):
        self.entered.set()
        self.release.wait(60)
        self.events += events


def copy_of_released(name):
    """Copy a file or folder that ee16364 wrote to the current folder. Its age must not depend on the checkout's."""
    source = ROOT / "tests/data/ee16364" / name
    if source.is_dir():
        shutil.copytree(source, name)
    else:
        shutil.copy(source, name)
    for path in (Path(name), *Path(name).rglob("*")):
        os.utime(path, (1_750_100_000, 1_750_100_000))
    return name


def saved(path):
    """A checkpoint counts only while its file is there."""
    Path(path).touch()
    return path


def kinds(events):
    return [event.kind for event in events]


def of_kind(events, kind):
    return [event for event in events if event.kind == kind]


def state_after(events):
    fold = RunFold(events[0] if events[0].kind == "run_start" else stand_in_start(events[0]))
    for item in events:
        fold.apply(item)
    return fold.snapshot()


def script(source, name="script.py"):
    Path(name).write_text(textwrap.dedent(source))
    return [sys.executable, name]


def run_script(source, *arguments, env=None, timeout=240):
    return subprocess.run(
        [*script(source), *arguments],
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, **(env or {})},
    )


def wait_until(condition, seconds=60):
    """For what another process or thread does in its own time."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def run_in_terminal(command, env=None, columns=80, typed=()):
    """Run on a pseudo-terminal. Returns all that was written to it. `typed` has pairs of a prompt and an answer."""
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 200, columns, 0, 0))
    env = {**os.environ, "TERM": "xterm-256color", "PYTHONIOENCODING": "utf-8", **(env or {})}
    with subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, env=env) as process:
        os.close(slave)
        written, answered, typed = b"", 0, list(typed)
        try:
            while chunk := os.read(master, 65536):
                written += chunk
                if typed and typed[0][0].encode() in written[answered:]:
                    answered = len(written)
                    os.write(master, typed.pop(0)[1].encode())
        except OSError:  # how Linux reports the end
            pass
    os.close(master)
    assert process.returncode == 0, written.decode()
    return written.decode()


def screen_after(written, columns=80):
    """The lines that a terminal shows once it has taken this output."""
    import pyte

    screen = pyte.Screen(columns, 200)
    pyte.Stream(screen).feed(written)
    return "\n".join(line.rstrip() for line in screen.display).rstrip().split("\n")


def load_board(folder):
    from tensorboard.backend.event_processing.event_accumulator import STORE_EVERYTHING_SIZE_GUIDANCE, EventAccumulator

    return EventAccumulator(str(folder), size_guidance=STORE_EVERYTHING_SIZE_GUIDANCE).Reload()


def board_scalars(folder):
    """{tag: [(step, value)]}, as TensorBoard's own loader reads them."""
    board = load_board(folder)
    return {tag: [(point.step, point.value) for point in board.Scalars(tag)] for tag in board.Tags()["scalars"]}


def outline(events):
    """The kinds that give a run its shape."""
    return " ".join(kind for kind in kinds(events) if kind not in ("log", "eval_step", "predict_step", "system_stats"))


def torchrun(source, *arguments, env=None):
    # gloo's own thread aborts a process that exits while it still frees the last collective's tensors.
    source = textwrap.dedent(source) + "\nimport time; time.sleep(0.3)\n"
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*launcher, f"--master-port={free_port()}", script(source)[1], *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, env={**os.environ, **(env or {})})


def free_port():
    """Below the range of outgoing connections, one of which could take it before its server has started."""
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", random.SystemRandom().randrange(15_000, 29_000)))
            return probe.getsockname()[1]


def answers(url):
    with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
