"""Reads finished or growing files as whole runs: each joined to its resumes, without the steps that they repeat."""

import dataclasses
import heapq
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from eventbus import events as ev
from eventbus._record.outline import Outline, without_middles
from eventbus._record.reading import Heartbeat, read_chunks
from eventbus._state.attempts import Attempt, Key, RunRecord
from eventbus._state.fold import RunFold
from eventbus._state.rows import packed
from eventbus._state.runs import Runs
from eventbus._state.snapshot import RunState
from eventbus._support.warn import WarnOnce

Skip = Callable[[Path, Exception], None]


class Files:
    """Reads each file twice, since only a later attempt tells which of an earlier one's steps count."""

    def __init__(
        self,
        paths: Sequence[Path],
        on_progress: Callable[[int], object] = lambda count: None,
        on_event: Callable[[ev.Event], None] | None = None,
        *,
        quiet: bool = False,
        skip: Skip | None = None,
    ) -> None:
        """With `on_event`, the first pass decodes every line, and shows it each event.

        With `skip`, a file that cannot be read is handed to that and left out.
        """
        self._on_progress, self._quiet = on_progress, quiet
        self._line_counts: dict[Path, int] = dict.fromkeys(paths, 0)
        self._outlines: dict[Path, Outline] = {}
        for path in self._line_counts:
            try:
                self._outlines[path] = self._first_pass(path, on_event)
            except (OSError, ValueError) as error:
                if skip is None:
                    raise
                skip(path, error)
        began = {path: each.attempts[0].start.time for path, each in self._outlines.items() if each.attempts}
        self.paths = sorted(began, key=began.__getitem__)
        """Those that hold events, from the one that began first."""
        in_order = heapq.merge(*(each.attempts for each in self._outlines.values()), key=lambda each: each.start.time)
        first_copies: dict[Key, Attempt] = {}
        for attempt in in_order:
            first_copies.setdefault(attempt.key, attempt)
        self.attempts = list(first_copies.values())

    def _first_pass(self, path: Path, on_event: Callable[[ev.Event], None] | None) -> Outline:
        def thin(lines: list[bytes]) -> list[bytes]:
            self._line_counts[path] += len(lines)
            return lines if on_event else without_middles(lines)

        outline = Outline(os.fspath(path))
        for records in read_chunks(path, self._on_progress, quiet=True, thin=thin):
            outline.take(records)
            for record in records if on_event else ():
                if on_event and not isinstance(record, Heartbeat):
                    on_event(record)
        return outline

    def events_in(self, path: Path) -> Iterator[tuple[Attempt, list[ev.Event]]]:
        """The second pass, which can be made once. It leaves out what the file has grown by since the first."""
        wanted = set(self.attempts)
        for records in read_chunks(path, self._on_progress, quiet=self._quiet, most_lines=self._line_counts[path]):
            yield from (stretch for stretch in self._outlines[path].sorted_out(records) if stretch[0] in wanted)

    def kept_events(self) -> Iterator[tuple[Attempt, list[ev.Event]]]:
        """The same for all files, without the measurements that a resume has repeated.

        The attempts must be in runs by now.
        """
        limits = {attempt: attempt.run.kept_until(attempt) for attempt in self.attempts}
        for attempt, events in chain.from_iterable(map(self.events_in, self.paths)):
            if attempt.step > (limit := limits[attempt]):
                events = [each for each in events if each.step <= limit or not each.__traits__.measures]
            yield attempt, events


class Recording(Files):
    """Files whose attempts have been sorted into runs."""

    def __init__(
        self,
        paths: Sequence[Path],
        on_progress: Callable[[int], object] = lambda count: None,
        on_event: Callable[[ev.Event], None] | None = None,
        *,
        skip: Skip | None = None,
    ) -> None:
        super().__init__(paths, on_progress, on_event, skip=skip)
        self.runs = Runs(WarnOnce())
        for attempt in self.attempts:
            self.runs.add(attempt)


class WholeRun:
    """One fold for all the attempts that trained a run. The main one gives the settings and the status."""

    def __init__(self, run: RunRecord, main: Attempt) -> None:
        self._run, self._main = run, main
        self.fold = RunFold(main.start, run.id)
        self.fold.apply(main.start)

    def add(self, attempt: Attempt, events: list[ev.Event]) -> None:
        if attempt is not self._main:
            events = [each for each in events if type(each) not in (ev.RunEnd, ev.ConfigUpdate)]
        for item in packed(each for each in events if type(each) is not ev.RunStart):
            self.fold.apply(item)

    def state(self, label: str) -> RunState:
        seconds = self._run.seconds()
        whole = {"elapsed": seconds, "total_elapsed": seconds, "knows_past": not self._run.attempts[0].start.step}
        return dataclasses.replace(self.fold.snapshot(), name=label, **whole)  # type: ignore[arg-type]
