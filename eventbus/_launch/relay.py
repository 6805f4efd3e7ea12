"""Makes sure that a signal reaches the job exactly once.

The job shares our process group, so that it can use the terminal. Ctrl-C and a scheduler's signals reach the job
directly, while `kill` with our process id does not, and a signal does not say how it was sent. So a third, idle process
in the group acts as a witness. If the witness got a signal too, so did the job, and we do not pass it on.
"""

import contextlib
import os
import queue
import select
import signal
import subprocess
import sys
import threading
from time import monotonic
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
_WITNESS_SECONDS = 0.15
_WITNESS = """
import os, signal, sys
numbers = list(map(int, sys.argv[1:]))
for number in numbers:
    signal.signal(number, lambda number, frame: os.write(1, bytes([number])))
signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
os.read(0, 1)
"""


class SignalRelay:
    def __init__(self) -> None:
        self.signals: list[int] = []
        """The signals received so far."""
        # A signal that is ignored, as under nohup, gets no handler, so that the job ignores it too.
        self._numbers = [
            each for each in (getattr(signal, name) for name in _NAMES) if signal.getsignal(each) != signal.SIG_IGN
        ]
        self._arrived: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "SignalRelay":
        self._previous = {number: signal.signal(number, self._handle) for number in self._numbers}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._numbers)  # until the witness is ready for them
        try:
            command = [sys.executable, "-I", "-S", "-c", _WITNESS, *(str(int(each)) for each in self._numbers)]
            self._witness = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return self

    def pass_on_to(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process
        threading.Thread(target=self._pass_on, args=(process,), name="eventbus-relay", daemon=True).start()

    def _handle(self, number: int, frame: object) -> None:
        is_repeated = number in self.signals
        self.signals.append(number)
        self._arrived.put(number)
        if (
            number == signal.SIGINT
            and is_repeated
            and self._process is not None
            and self._process.returncode is not None
        ):
            raise KeyboardInterrupt  # the job is over, and the user will not wait for the sinks

    def _pass_on(self, process: "subprocess.Popen[bytes]") -> None:
        witnessed: dict[int, float] = {}
        while True:
            number = self._arrived.get()
            deadline = monotonic() + _WITNESS_SECONDS
            while monotonic() - witnessed.get(number, -60.0) > 2 * _WITNESS_SECONDS and (
                seen := self._witnessed(deadline)
            ):
                witnessed.update(dict.fromkeys(seen, monotonic()))
            if monotonic() - witnessed.get(number, -60.0) > 2 * _WITNESS_SECONDS:
                process.send_signal(number)

    def _witnessed(self, deadline: float) -> bytes:
        report: Any = self._witness.stdout
        with contextlib.suppress(OSError, ValueError):
            if select.select([report], [], [], max(0.0, deadline - monotonic()))[0]:
                return os.read(report.fileno(), 64)
        return b""

    def __exit__(self, *_: object) -> None:
        self._witness.kill()
        self._witness.communicate()
        for number, handler in self._previous.items():
            signal.signal(number, handler)
