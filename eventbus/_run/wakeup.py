"""The socket to which Python writes the number of every signal that has a handler."""

import contextlib
import os
import signal
import socket
import struct
import sys
from collections import deque
from collections.abc import Callable
from time import monotonic

from eventbus._support.threads import Latch

_CATCH_UP_SECONDS = 5.0


class Wakeup:
    """Our wakeup descriptor. What arrives is passed on to the one that it replaced, such as asyncio's.

    Only the listening thread reads. On the main thread a handler could raise just after a read, and lose what was read.
    """

    def __init__(self, on_signal: Callable[[int], None]) -> None:
        self._on_signal = on_signal
        self._is_open = True
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(True)
        self._writer.setblocking(False)
        # A forked child shares the socket until it closes it. Linux can tell us who wrote, which lets us ignore the
        # child's signals.
        with contextlib.suppress(AttributeError, OSError):
            self._reader.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._waiting: deque[Latch] = deque()
        self._replaced = -1
        self._onward = os.open(os.devnull, os.O_WRONLY)
        """A duplicate of the replaced descriptor, whose own number may be closed and reused."""
        self.take_over()

    def take_over(self) -> None:
        other = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        if other != self._writer.fileno():
            self._replaced = other
            # The duplicate keeps its number, as the listener may be about to write to it.
            with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno() if other == -1 else other, self._onward, inheritable=False)

    def nudge(self) -> None:
        with contextlib.suppress(OSError):
            self._writer.send(b"\0")

    def catch_up(self) -> None:
        """Wait until the listener has reported every signal so far."""
        if sys.is_finalizing():  # other threads no longer run
            return
        caught_up = Latch()
        self._waiting.append(caught_up)
        self.nudge()
        caught_up.wait(monotonic() + _CATCH_UP_SECONDS)

    def listen(self) -> bool:
        """Wait for a signal or a nudge, and report all that has come. False once it is closed."""
        if not self._waiting and not self._reader.recv(1, socket.MSG_PEEK):
            self._close_listeners_ends()
            return False
        # Those who start to wait during the read need another, as their signal may have come after it.
        served = [self._waiting.popleft() for _ in range(len(self._waiting))]
        self._read()
        for caught_up in served:
            caught_up.open()
        return True

    def _read(self) -> None:
        with contextlib.suppress(OSError):
            while (message := self._reader.recvmsg(256, socket.CMSG_SPACE(12), socket.MSG_DONTWAIT))[0]:
                numbers, credentials = message[0].replace(b"\0", b""), message[1]
                if credentials and struct.unpack_from("i", credentials[0][2])[0] not in (0, os.getpid()):
                    continue
                if self._is_open:  # otherwise a later run would take the signals for its own
                    for number in numbers:
                        self._on_signal(number)
                if numbers:
                    with contextlib.suppress(OSError):
                        os.write(self._onward, numbers)

    def close(self, *, forked: bool) -> None:
        self._is_open = False
        current = signal.set_wakeup_fd(-1)
        with contextlib.suppress(OSError, ValueError):
            if current != self._writer.fileno():
                signal.set_wakeup_fd(current)
            elif self._replaced != -1 and os.path.sameopenfile(self._replaced, self._onward):
                signal.set_wakeup_fd(self._replaced)
        if forked:  # there is no listener in the child
            self._close_listeners_ends()
        else:
            self._writer.shutdown(socket.SHUT_WR)
        self._writer.close()

    def _close_listeners_ends(self) -> None:
        self._reader.close()
        os.close(self._onward)
