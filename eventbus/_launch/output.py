"""The supervisor's side of the job's output: its lines, and each attempt's share of them."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from eventbus._launch.tap import Piece, Tap
from eventbus._record.output_file import OutputFile
from eventbus._record.printed import Line, Printed
from eventbus._state.attempts import Attempt
from eventbus._support.inherited import NO_OUTPUT
from eventbus._support.secrets import without_secret_arguments
from eventbus._support.text import clip

_LAST_LINES, _LONGEST_LAST_LINE = 20, 300
_SECONDS_TO_HEAR_OF_AN_ATTEMPT = 2.0


class JobOutput:
    """Call `new_lines` and `save` now and then. Once the command has ended, call `remaining_lines` and `close`."""

    def __init__(self, tap: Tap, command: Sequence[str], job_folder: str) -> None:
        list(without_secret_arguments(command))  # which remembers them, in case the job prints one
        self._tap, self._refusal = tap, Path(job_folder, NO_OUTPUT)
        self._printed = Printed()
        self.on_text: Callable[[int, float, str], None] | None = None
        """Gets each stream's text as it was written."""
        self._last: deque[str] = deque(maxlen=_LAST_LINES)
        self._unshared: deque[Line] = deque()
        self._for_the_next = OutputFile()
        self._files: dict[str, OutputFile] = {}
        self._done: set[str] = set()

    def new_lines(self) -> list[Line]:
        """The lines finished since the last call, masked. The cap on an attempt's file takes none of them."""
        self._take(self._tap.read())
        return self._noted(self._printed.take_finished(time.time()))

    def remaining_lines(self) -> list[Line]:
        """The same once the command has ended, with a line or a bar that it left unfinished."""
        self._take(self._tap.read_to_end())
        return self._noted(self._printed.take_all())

    def last_lines(self) -> list[str]:
        """The last few of those given so far, short enough for a message. Empty if the script keeps no output."""
        if self._refusal.exists():
            return []
        return [clip(text, _LONGEST_LAST_LINE) for text in self._last]

    def _take(self, pieces: Iterable[Piece]) -> None:
        for stream, moment, text, lost_lines in pieces:
            if lost_lines is not None:
                self._printed.add_gap(stream, moment, lost_lines)
            self._printed.add(stream, moment, text)
            if self.on_text is not None:
                self.on_text(stream, moment, text)

    def _noted(self, lines: list[Line]) -> list[Line]:
        self._last.extend(line.text for line in lines if line.text)
        self._unshared.extend(lines)
        return lines

    def save(self, attempts: Sequence[Attempt], event_files: Mapping[str, Path]) -> None:
        """The newest lines wait, since they may be of an attempt that the supervisor has yet to hear of."""
        self._share(attempts, event_files, time.time() - _SECONDS_TO_HEAR_OF_AN_ATTEMPT)

    def close(self, attempts: Sequence[Attempt], event_files: Mapping[str, Path]) -> None:
        self._share(attempts, event_files, math.inf)
        for file in self._files.values():
            file.close()

    def _share(self, attempts: Sequence[Attempt], event_files: Mapping[str, Path], until: float) -> None:
        lines = []
        while self._unshared and self._unshared[0].time < until:
            lines.append(self._unshared.popleft())
        if self._refusal.exists():
            return
        recorded = sorted((each for each in attempts if each.start.run in event_files), key=lambda a: a.start.time)
        covered_until = -math.inf
        for attempt, following in zip(recorded, [*recorded[1:], None], strict=False):
            # Lines between two attempts go to both: they may be a result or a traceback, or the next one's settings.
            own_end = math.inf if attempt.status is None else attempt.time
            begins = min(attempt.start.time, covered_until)
            ends = math.inf if following is None else max(own_end, following.start.time)
            covered_until = max(covered_until, own_end)
            run = attempt.start.run
            if run in self._done:
                continue
            if run not in self._files:
                self._files[run], self._for_the_next = self._for_the_next, OutputFile()
            self._files[run].add(line for line in lines if begins <= line.time < ends)
            self._files[run].save(event_files[run])
            if lines and lines[-1].time >= ends:  # a sweep must not hold every trial's output in memory
                self._files.pop(run).close()
                self._done.add(run)
        self._for_the_next.add(line for line in lines if line.time >= covered_until)
