"""What a bus does so that its attempts are recorded, and followed by the processes that want to."""

from collections.abc import Sequence
from pathlib import Path

from eventbus._bus.companion_line import CompanionLine
from eventbus._bus.files import FileSink, RecordSink
from eventbus._bus.line import Line, LineSink, about_file
from eventbus._bus.sink import Sink
from eventbus._record.opening import Opened
from eventbus._support.inherited import inherited
from eventbus._support.text import error_text
from eventbus._support.warn import warn

_SECONDS_TO_TELL = 0.5


class Recording:
    def __init__(self, local: Sequence[Sink], remote: Sequence[Sink], *, strict: bool) -> None:
        parent = inherited()
        self._to_parent = None if parent is None else Line.to_pipe(Path(parent.line))
        self._lines = [each for each in (self._to_parent, _companion_for(remote, strict)) if each is not None]
        self._record = RecordSink(self._lines[0].folder / "runs" if self._lines else None)
        self._record.on_file = self._tell_of_record
        self.sinks: list[Sink] = [self._record]
        """Those to add to the bus's own."""
        if self._lines:
            self.sinks.append(LineSink(self._lines))
        for sink in local:
            if isinstance(sink, FileSink):
                sink.on_file = self._tell_of_copy

    def leave_end_to_parent(self, run: str) -> bool:
        if self._to_parent is None or not self._to_parent.is_listened_to():
            return False
        self._to_parent.send({"kind": "exit", "run": run})
        return True

    def begin(self, opened: Opened) -> None:
        run = opened.start.run
        for line in self._lines:
            line.prepare_run(run)
        if opened.file is not None:
            self._record.opened[run] = opened.file
            self.tell_of(opened)
        for line in self._lines:  # now, in case the job dies at once
            line.flush(_SECONDS_TO_TELL)

    def tell_of(self, opened: Opened) -> None:
        if opened.file is not None:
            for line in self._lines:
                line.send(about_file(opened.start.run, opened.file.path, opened.related))

    def _tell_of_record(self, run: str, path: Path) -> None:
        for line in self._lines:
            line.send(about_file(run, path))
            line.flush(_SECONDS_TO_TELL)

    def _tell_of_copy(self, run: str, path: Path) -> None:
        if self._to_parent is not None:
            self._to_parent.send(about_file(run, path, is_copy=True))
            self._to_parent.flush(_SECONDS_TO_TELL)

    def close(self, deadline: float) -> None:
        for line in self._lines:
            line.close(deadline)


def _companion_for(sinks: Sequence[Sink], strict: bool) -> CompanionLine | None:
    usable = []
    for sink in sinks:
        try:
            sink.check_environment()
        except ValueError as error:
            if strict:
                raise
            warn(f"{type(sink).__name__} could not open, and training goes on without it: {error_text(error)}")
        else:
            usable.append(sink)
    try:
        return CompanionLine(usable) if usable else None
    except OSError as error:
        warn(f"the companion cannot be started, so no service hears of this run: {error_text(error)}")
        return None
