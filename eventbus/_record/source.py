"""One event file, and which parts of attempts it holds. It reads as little as it takes to know that."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import IO

from eventbus import events as ev
from eventbus._record import summaries
from eventbus._record.cache import cache_folder
from eventbus._record.decoding import Decoder, Heartbeat, Record, is_compressed, open_event_file
from eventbus._record.files import replace_file
from eventbus._record.folders import beside_attempt
from eventbus._record.lines import Chunk, Place, read_chunks
from eventbus._record.output_file import output_beside
from eventbus._record.row_lines import without_middles
from eventbus._record.stop_requests import StopRequest
from eventbus._record.summaries import Part, Summary, ends_of
from eventbus._record.timing import SILENCE_SECONDS
from eventbus._state.fold import stand_in_start

_MOST_PARTS_TO_UNPACK_AGAIN = 4


class Source:
    """On a disk. `StoredSource` replaces the methods that touch one."""

    def __init__(
        self, path: str, cache: str, warn: Callable[[object, str], None], on_progress: Callable[[int], object]
    ) -> None:
        self.path, self.full_path, self._cache = path, os.path.abspath(path), cache
        self.written_at = 0.0
        self.grew_at: dict[Part, float] = {}
        """When we saw each part grow, by our own clock."""
        self.has_writers_summary = False
        self._warn, self._on_progress = warn, on_progress
        self._stamp: tuple[int, ...] | None = None
        self._unpacked: IO[bytes] | None = None
        self._go_on_from(Summary())

    def _go_on_from(self, summary: Summary) -> None:
        self._summary = summary
        self._current = {part.start.run: part for part in summary.parts}

    @property
    def parts(self) -> list[Part]:
        return self._summary.parts

    @property
    def cached_summary(self) -> str:
        return summaries.in_cache(self._cache, self.full_path)

    @property
    def is_open(self) -> bool:
        return not self.parts or any(part.status is None for part in self.parts)

    def refresh(self, now: float) -> bool:
        """Returns whether the file has changed. If it cannot be read, this raises OSError or ValueError."""
        before, (stamp, written_at) = self._stamp, self._look()
        if stamp == before:
            return False
        self.written_at = min(written_at, now)  # some file systems take the time from the writer's clock
        self._unpacked = None
        try:
            with self.open_file() as file:
                self._summary.stamp = before
                is_growth = before is not None and self._fits(self._summary, file, stamp)
                if not is_growth:
                    self._go_on_from(self._stored_summary(file, stamp))
                if self._summary.stamp != stamp:
                    self._read_on(file, now, is_growth=is_growth)
        except ValueError:
            self._go_on_from(Summary())
            self._stamp = stamp  # it would fail in the same way until it changes
            raise
        self._stamp = stamp
        return True

    def _stored_summary(self, file: IO[bytes], stamp: tuple[int, ...]) -> Summary:
        cached, writers = summaries.load(self.cached_summary), self._writers_summary()
        fitting = [each for each in (cached, writers) if each is not None and self._fits(each, file, stamp)]
        self.has_writers_summary = any(each is writers for each in fitting)
        return max(fitting, key=attrgetter("covers"), default=Summary())

    def _fits(self, summary: Summary, file: IO[bytes], stamp: tuple[int, ...]) -> bool:
        if summary.stamp == stamp:
            return True
        # A file that has changed and not grown has been edited.
        if is_compressed(self.path) or (summary.stamp is not None and stamp[0] <= summary.stamp[0]):
            return False
        return summary.covers.offset <= stamp[0] and summary.ends == self._ends_of(file, summary.covers.offset)

    def proof(self) -> Summary:
        """Of the bytes that have been read, for `still_has`."""
        return Summary(covers=self._summary.covers, ends=self._summary.ends, stamp=self._stamp)

    def still_has(self, proof: Summary) -> bool:
        with self.open_file() as file:
            return self._stamp is not None and self._fits(proof, file, self._stamp)

    def _read_on(self, file: IO[bytes], now: float, *, is_growth: bool) -> None:
        summary, decoder = self._summary, self._decoder()
        covered = summary.covers
        file.seek(0)
        for chunk in read_chunks(file, covered, is_complete=now - self.written_at > SILENCE_SECONDS):
            for run, records in groupby(
                decoder.decode(without_middles(chunk.lines), chunk.begin.line), attrgetter("run")
            ):
                for record in records:
                    self._note(record, chunk)
                if is_growth and run in self._current:
                    self.grew_at[self._current[run]] = now
            summary.covers = chunk.end
            self._on_progress(chunk.end.offset - chunk.begin.offset)
        decoder.check_recognised()
        if summary.covers != covered and not is_compressed(self.path):
            summary.ends = self._ends_of(file, summary.covers.offset)

    def _note(self, record: Record, chunk: Chunk) -> None:
        part = self._current.get(record.run)
        if isinstance(record, Heartbeat):
            if part is not None:
                part.note_heartbeat(record.time, record.signal)
            return
        if part is None or type(record) is ev.RunStart:
            start = record if type(record) is ev.RunStart else stand_in_start(record)
            part = self._current[record.run] = Part(start, start.step, start.time, begin=chunk.begin)
            part.has_start = start is record
            self.parts.append(part)
        part.note(record)
        part.end = chunk.end

    def _decoder(self) -> Decoder:
        def warn(key: object, text: str) -> None:
            self._warn((self.path, key), text)

        return Decoder(self.path, warn, is_recognised=bool(self.parts))

    def records(
        self, begin: Place, end: Place, thin: Callable[[list[bytes]], list[bytes]]
    ) -> Iterator[tuple[list[Record], Place]]:
        """The records between two places, a chunk at a time, each with the place after it."""
        decoder = self._decoder()
        with self._open() as file:
            file.seek(0)
            for chunk in read_chunks(file, begin, end.offset, is_complete=True):
                self._on_progress(chunk.end.offset - chunk.begin.offset)
                lines = thin(chunk.lines) if len(self._current) > 1 else chunk.lines
                yield decoder.decode(lines, chunk.begin.line), chunk.end

    def _open(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        if not is_compressed(self.path) or len(self.parts) <= _MOST_PARTS_TO_UNPACK_AGAIN:
            return self.open_file()
        if (unpacked := self._unpacked) is None:  # each part would otherwise unpack all that comes before it
            unpacked = tempfile.NamedTemporaryFile(delete=False)  # noqa: SIM115
            weakref.finalize(unpacked, os.unlink, unpacked.name)  # also at an exit that collects nothing
            with self.open_file() as file:
                shutil.copyfileobj(file, unpacked)
            unpacked.flush()
            self._unpacked = unpacked  # only now, since a replay's cursors read on several threads
        return open(unpacked.name, "rb")

    def keep_in_cache(self) -> None:
        self._summary.stamp = self._stamp
        with contextlib.suppress(OSError):
            cache_folder()
            summaries.save(self.cached_summary, self._summary)

    def _look(self) -> tuple[tuple[int, ...], float]:
        """A stamp, which begins with the size, and the time of the last write."""
        status = os.stat(self.path)
        return (status.st_size, status.st_mtime_ns, status.st_ctime_ns), status.st_mtime

    def open_file(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        return open_event_file(self.path)

    def _ends_of(self, file: IO[bytes], offset: int) -> str:
        return ends_of(file, offset)

    def _writers_summary(self) -> Summary | None:
        return summaries.load(summaries.beside(self.path))

    def read_summary(self) -> bytes | None:
        return _read(summaries.beside(self.path))

    def read_beside(self, suffix: str) -> bytes | None:
        """One of the attempt's other files. None if it is not there."""
        return self._read_neighbour(beside_attempt(Path(self.path), suffix))

    def read_output(self) -> bytes | None:
        return self._read_neighbour(output_beside(Path(self.path)))

    def path_in_folder(self, name: str) -> str:
        return os.path.join(os.path.dirname(self.path), name)

    def read_in_folder(self, name: str) -> bytes | None:
        return self._read_neighbour(self.path_in_folder(name))

    def _read_neighbour(self, path: str | Path) -> bytes | None:
        """`gzip -r` packs all of a folder's files."""
        data = _read(path)
        if data is None and is_compressed(self.path):
            return _read(f"{path}.gz")
        return data

    def write_in_folder(self, name: str, data: bytes) -> None:
        replace_file(Path(self.path_in_folder(name)), data)

    def ask_to_stop(self, attempt: str, seconds: float) -> str | None:
        """The job's answer. With none in time, the request stays for the job to find later."""
        return StopRequest(Path(self.path), attempt).ask_and_wait(seconds)


def _read(path: str | Path) -> bytes | None:
    with contextlib.suppress(FileNotFoundError), open_event_file(path) as file:
        return file.read()
    return None
