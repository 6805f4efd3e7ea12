"""Follows an event file as it grows, and tells when its writer has died."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

from eventbus import events as ev
from eventbus._recording.lines import Lines
from eventbus._recording.playback import Playback
from eventbus._recording.reading import Decoder
from eventbus._recording.writing import HEARTBEAT_SECONDS
from eventbus._support.warn import WarnOnce, describe
from eventbus._view import format as fmt

_TAIL = 256
_SECONDS_FOR_A_NEXT_RUN = 2.0
_TWO_BEATS = 2 * HEARTBEAT_SECONDS + 2
_LONGEST_SILENCE_OF_A_LIVE_PROCESS = 6 * 3600.0  # after that, its id may well be another's


class Follower:
    def __init__(self, path: Path, playback: Playback, timeout: float, clock: Callable[[], float]) -> None:
        self._last_growth = self._started = self._written_at = clock()
        self._path, self._playback, self._timeout, self._clock = path, playback, timeout, clock
        self._heard: dict[str, float] = {}
        self._warn = WarnOnce()
        self._start_over()

    def _start_over(self) -> None:
        self._offset, self._tail = 0, b""
        self._lines, self._decoder = Lines(), Decoder(str(self._path))

    def catch_up(self, on_progress: Callable[[int], object]) -> None:
        """Take in what the file holds already. Of its ends, only one that nothing follows is news."""
        held: list[ev.Event] = []
        with self._playback.catching_up():
            for events in self._new_events(on_progress):
                if events:
                    events, held = held + events, []
                    held = [events.pop()] if isinstance(events[-1], ev.RunEnd) else []
                    self._playback.play(events)
            self._playback.end_superseded_runs()
        self._playback.play(held)
        self._last_growth = min(self._clock(), self._written_at)
        self._heard = dict.fromkeys(self._heard, self._last_growth)

    def poll(self) -> None:
        try:
            for events in self._new_events(lambda count: None):
                self._playback.play(events)
        except OSError as error:  # a network file system may come back, and its silence is not the run's
            self._warn(error.errno, f"{self._path} cannot be read just now: {describe(error)}")
            self._heard = dict.fromkeys(self._heard, self._clock())
        self._heard = {run: self._heard.get(run, self._last_growth) for run in self._playback.open_runs}
        for run, heard in self._heard.items():
            if self._is_dead(self._playback.starts.get(run), self._clock() - heard):
                cause = (
                    f"no sign of life for {fmt.duration(self._clock() - heard)}: it was killed, or its node was lost"
                )
                self._playback.end_without_word(run, cause)

    def outcome(self) -> ev.RunEnd | None:
        """The end that counts, once there is nothing more to wait for."""
        playback, quiet = self._playback, self._clock() - self._last_growth
        # Training is likely to follow an evaluation that nothing came before.
        awaited = playback.last_training_end is None and getattr(playback.last_end, "status", None) == "finished"
        if playback.open_runs or quiet <= (self._timeout if awaited else _SECONDS_FOR_A_NEXT_RUN):
            return None
        return playback.last_training_end or playback.last_end

    def _is_dead(self, start: ev.RunStart | None, silence: float) -> bool:
        if self._clock() - self._started < min(self._timeout, _TWO_BEATS):  # the file's clock may not be ours
            return False
        if start is None or start.pid is None or start.host != socket.gethostname() or os.name != "posix":
            return silence > self._timeout
        # A call that holds the GIL stops the heartbeat, so a process that we can see counts as alive.
        if _is_alive(start.pid):
            return silence > max(self._timeout, _LONGEST_SILENCE_OF_A_LIVE_PROCESS)
        return silence > min(self._timeout, _TWO_BEATS)

    def _new_events(self, on_progress: Callable[[int], object]) -> Iterator[list[ev.Event]]:
        for lines in self._new_lines():
            events = self._decoder.decode(lines)
            self._last_growth = self._clock()
            self._heard.update(dict.fromkeys({*self._decoder.heartbeats, *(e.run for e in events)}, self._last_growth))
            self._decoder.heartbeats.clear()
            on_progress(sum(map(len, lines)) + len(lines))
            yield events
        self._decoder.check_recognised(bytes(self._lines.unfinished[:100]))

    def _new_lines(self) -> Iterator[list[bytes]]:
        """The file is opened each time: it may have been replaced, and a network file system then looks again."""
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset - len(self._tail))
            if file.read(len(self._tail)) != self._tail:  # not the file that we read, nor a longer copy of it
                self._start_over()
                file.seek(0)
            self._written_at = os.fstat(file.fileno()).st_mtime
            yield from self._lines.chunks(file)
            self._offset = file.tell()
            file.seek(max(0, self._offset - _TAIL))
            self._tail = file.read(min(self._offset, _TAIL))


def _is_alive(pid: int) -> bool:
    with contextlib.suppress(OSError):  # a zombie still takes signals
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
