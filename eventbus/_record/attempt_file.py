"""An attempt's own file in its run's folder, with its summary and its marks. It has no other writer."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from eventbus import events as ev
from eventbus._record import summaries
from eventbus._record.code import move_code
from eventbus._record.event_file import EventFile
from eventbus._record.files import AppendFile, replace_file
from eventbus._record.folders import attempt_path, folder_of_run, mark_settings, reclaim_folder, remove_if_unused
from eventbus._record.lines import Place
from eventbus._record.marks import Mark, marks_of
from eventbus._record.summaries import Part, Summary
from eventbus._record.timing import HEARTBEAT_SECONDS
from eventbus._record.writing import encode, heartbeat
from eventbus._state.figures import Figures
from eventbus._state.rows import Item, count_reports
from eventbus._state.snapshot import RunState

_SECONDS_BETWEEN_SUMMARIES = 30.0
_BYTES_BETWEEN_SUMMARIES, _BYTES_BETWEEN_MARKS = 2**18, 2**17
_EVENT_BYTES_A_BYTE_OF_SUMMARY, _EVENT_BYTES_A_BYTE_OF_MARKS = 4, 20  # with many metrics, those are large


class AttemptFile(EventFile):
    def __init__(self, path: Path, start: ev.RunStart, now: float = 0.0) -> None:
        """Makes the file, with the start in it. It raises FileExistsError if another job has been quicker."""
        super().__init__(path, start, is_shared=False)
        # A job that took long to start up must not look as if it had been silent since.
        beat = heartbeat(start.run, now) if now > start.time + HEARTBEAT_SECONDS else b""
        path.touch(exist_ok=False)
        try:
            self._remove_summary()  # of a file that had this name, and was deleted
            self._file.append(beat)
        except OSError:
            path.unlink()
            raise
        mark_settings(path.parent, start)
        self._part = Part(start, start.step, start.time, end=Place(len(self._file.header), 1))
        self.figures_at_start: Figures | None = None
        """They make its first mark. Without one, a resume from its first steps reads all the attempts before it."""
        self._first_mark_at: Place | None = self._part.end
        if beat:
            self._part.end = Place(len(self._file.header) + len(beat), 2)
            self._part.note_heartbeat(now, None)
        self._reports = 0
        self._new_path: Path | None = None
        self._summary_due = 0.0, 0
        self._mark_due = _BYTES_BETWEEN_MARKS

    @classmethod
    def placed_in(cls, root: Path, state: RunState) -> "AttemptFile":
        """For an attempt that has not been given its file, as in a replay."""
        folder = folder_of_run(root, state.name, state.id, state.first_attempt)
        for number in itertools.count(state.start.number or 1):
            with contextlib.suppress(FileExistsError):
                return cls(attempt_path(folder, number), state.start)
        raise AssertionError

    def _append(self, data: bytes, items: Sequence[Item], state: RunState) -> None:
        self._file.append(data)
        self._file.header = self._file.header or encode([self.start])
        part = self._part
        part.end = Place(part.end.offset + len(data), part.end.line + data.count(b"\n"))
        for item in items:
            part.note(item)
            self._reports += count_reports(item)
        if not items or state.signal != self._signal:
            part.note_heartbeat(state.time, None if state.signal == self._signal else state.signal)
        with contextlib.suppress(OSError):  # readers do without them
            self._summarise(state, has_checkpoint=any(type(each) is ev.Checkpoint for each in items))

    def _summarise(self, state: RunState, *, has_checkpoint: bool) -> None:
        part, saved = self._part, state._saved  # noqa: SLF001
        # If the file has lost anything, a summary would disagree with it.
        if self._reports != saved.progress.reports or self.path.stat().st_size != part.end.offset:
            self._remove_summary()
            reclaim_folder(self.path.parent, state.first_attempt)
            return
        place, self._first_mark_at = self._first_mark_at, None
        if place is not None and part.start.step and self.figures_at_start is not None:
            self._mark(part.start.step, place, self.figures_at_start)
        if has_checkpoint or part.end.offset >= self._mark_due:
            self._mark(part.step, part.end, saved.figures)
        due_time, due_offset = self._summary_due
        if state.end or has_checkpoint or state.time >= due_time or part.end.offset >= due_offset:
            part.fold, part.folded_to = replace(saved, recent=None), part.end
            with self.path.open("rb") as file:
                summary = Summary(covers=part.end, ends=summaries.ends_of(file, part.end.offset), parts=[part])
            size = summaries.save(summaries.beside(self.path), summary, saved.recent)
            due_offset = part.end.offset + max(_BYTES_BETWEEN_SUMMARIES, _EVENT_BYTES_A_BYTE_OF_SUMMARY * size)
            self._summary_due = state.time + _SECONDS_BETWEEN_SUMMARIES, due_offset

    def _mark(self, step: int, place: Place, figures: Figures) -> None:
        line = summaries.plain_json(Mark(step, place, replace(figures, checkpoints={}))) + b"\n"
        AppendFile(marks_of(self.path), whole_lines=False).append(line)
        self._mark_due = place.offset + max(_BYTES_BETWEEN_MARKS, _EVENT_BYTES_A_BYTE_OF_MARKS * len(line))

    def _remove_summary(self) -> None:
        Path(summaries.beside(self.path)).unlink(missing_ok=True)
        marks_of(self.path).unlink(missing_ok=True)

    def _revise_start(self, state: RunState) -> None:
        """Write the file anew, in the folder of the run that the attempt has turned out to be of."""
        old, header, rest = self.path, encode([state.start]), b""
        with contextlib.suppress(FileNotFoundError):
            rest = old.read_bytes().partition(b"\n")[2]
        self._remove_summary()
        if (state.id, state.first_attempt) != (self._part.start.id, self._part.start.first_attempt):
            self._new_path = self._new_path or AttemptFile.placed_in(old.parent.parent, state).path
        replace_file(self._new_path or old, header + rest)
        self.path = self._new_path or old
        self._file = AppendFile(self.path, whole_lines=False)  # with no header yet, since the file has that
        if self.path != old:
            old.unlink(missing_ok=True)
            move_code(old, self.path)
            remove_if_unused(old.parent)
        self.start = self._part.start = state.start
        self._part.end = Place(len(header) + len(rest), self._part.end.line)
        self._first_mark_at = Place(len(header), 1)
        self._summary_due = 0.0, 0
