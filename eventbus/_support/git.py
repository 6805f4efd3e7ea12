"""Finds a script's checkout, and asks git for its changes without getting in the program's way."""

import contextlib
import os
import selectors
import signal
import subprocess
from pathlib import Path
from time import monotonic
from typing import NamedTuple

# Unlike `git diff`, `diff-index` never writes the index, and runs no program that decrypts or converts a file.
# The outer shell leaves at once, so the program's own `os.wait` cannot take git for one of its children.
_DIFF = """(
    commit=$(git rev-parse --verify HEAD) || exit
    echo "$commit"
    git -c core.fsmonitor=false -c core.bigFileThreshold=1m -c core.quotePath=false diff-index -p -M "$commit" -- &&
    echo done
) &"""
_DONE = b"\ndone\n"


class Changes(NamedTuple):
    commit: str
    """Empty if there is none, or no git."""
    patch: bytes
    is_whole: bool


def checkout_of(script: str | None) -> str | None:
    """That of the script, or else of the current folder."""
    try:
        places = [os.path.dirname(os.path.abspath(script)), os.getcwd()] if script else [os.getcwd()]
    except OSError:  # the current folder has been removed
        return None
    for place in map(Path, places):
        if "site-packages" in place.parts:  # an installed program, whose environment may lie in any checkout
            continue
        for folder in (place, *place.parents):
            if os.path.exists(folder / ".git"):
                return str(folder)
    return None


class Diff:
    """git begins as this is made. Raises OSError if there is no shell."""

    def __init__(self, checkout: str) -> None:
        self._is_running = True
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _DIFF],
            cwd=checkout,
            env={**os.environ, "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            bufsize=0,
        )
        self._shell.wait()

    def read(self, seconds: float, most_bytes: int) -> Changes:
        assert self._shell.stdout is not None
        output, deadline = bytearray(), monotonic() + seconds
        with self._shell.stdout as pipe, selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            while self._is_running and len(output) < most_bytes and selector.select(deadline - monotonic()):
                chunk = pipe.read(2**16)
                output += chunk
                if not chunk:
                    self._is_running = False
            self.stop()
            self._is_running = False
        with contextlib.suppress(OSError):  # process 1 of a container inherits the orphans, and must reap them
            while os.waitpid(-self._shell.pid, 0):
                pass
        commit, _, patch = bytes(output).partition(b"\n")
        is_whole = output.endswith(_DONE)
        return Changes(commit.decode(errors="replace"), patch.removesuffix(b"done\n") if is_whole else patch, is_whole)

    def stop(self) -> None:
        """Kill git, on any thread. `read` then returns what has come."""
        if self._is_running:
            with contextlib.suppress(OSError):
                os.killpg(self._shell.pid, signal.SIGKILL)
