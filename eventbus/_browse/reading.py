"""One event file, as far as it has been read."""

import math
import pickle
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from eventbus._browse.digest import Digest
from eventbus._browse.figures import Figures
from eventbus._record.columns import Columns, decode_quickly, without_rows_of_others
from eventbus._record.outline import Outline
from eventbus._record.reading import Heartbeat, Record
from eventbus._record.tail import Tail
from eventbus._state.attempts import Attempt, Key

_BYTES_BETWEEN_FOLDS = 4 * 2**20


class _Packed(NamedTuple):
    """A digest as the cache keeps it. A file may hold a whole sweep, and few of its digests are wanted at a time."""

    figures: Figures
    data: bytes


def _packed(digest: Digest | _Packed) -> _Packed:
    return _Packed(digest.figures, pickle.dumps(digest)) if isinstance(digest, Digest) else digest


def _unpacked(digest: Digest | _Packed) -> Digest:
    return digest if isinstance(digest, Digest) else pickle.loads(digest.data)


class Reading:
    """It can be pickled, and goes on from there."""

    def __init__(
        self,
        path: Path,
        limits: Mapping[Key, float],
        *,
        quiet: bool = False,
        only: Collection[str] | None = None,
        offset: int = 0,
    ) -> None:
        """`limits` has the last step that counts, for the attempts that a resume has partly repeated.

        With `only`, the steps of other attempts than those with these ids are passed over, which is quick.
        """
        self._path, self._limits, self._only = path.absolute(), dict(limits), only
        self._tail = Tail(path, quiet=quiet, offset=offset)
        self._start_over()

    def _start_over(self) -> None:
        self._digests: dict[Attempt, Digest | _Packed] = {}
        self._spans: dict[Key, range] = {}
        """The bytes of the file that hold each attempt's lines."""
        self._outline, self._decoder = Outline(str(self._path)), self._tail.decoder

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_digests": {attempt: _packed(each) for attempt, each in self._digests.items()}}

    def figures(self) -> dict[Attempt, Figures]:
        return {attempt: each.figures for attempt, each in self._digests.items()}

    def digests(self, keys: Container[Key]) -> dict[Key, Digest]:
        return {attempt.key: _unpacked(each) for attempt, each in self._digests.items() if attempt.key in keys}

    def read_on(self, on_progress: Callable[[int], object], until: int | None = None) -> None:
        """Take in what the file has grown by, or all of it again if it is no longer the same file."""
        changed: set[Digest] = set()
        unfolded = 0
        for lines in self._tail.new_lines(on_progress, until):
            if self._decoder is not self._tail.decoder:
                self._start_over()
            for part in decode_quickly(
                lines if self._only is None else without_rows_of_others(lines, self._only), self._decoder
            ):
                changed.update(self._take(part))
            if (unfolded := unfolded + sum(map(len, lines))) > _BYTES_BETWEEN_FOLDS:
                _settle(changed)
                unfolded = 0
        if self._decoder is not self._tail.decoder:
            self._start_over()
        _settle(changed)

    def _take(self, part: list[Record] | Columns) -> Iterator[Digest]:
        records: Iterable[Record] = part.ends if isinstance(part, Columns) else part
        for attempt, stretch in self._outline.sort(records):
            read = self._tail.last_read
            self._spans[attempt.key] = range(self._spans.get(attempt.key, read).start, read.stop)
            known = self._digests.get(attempt) or Digest(attempt.start, self._limits.get(attempt.key, math.inf))
            digest = self._digests[attempt] = _unpacked(known)
            if isinstance(part, Columns):
                digest.add_columns(part)
            else:
                for record in stretch:
                    if type(record) is not Heartbeat:
                        digest.add(record)  # type: ignore[arg-type]
            yield digest

    def change_limits(self, limits: Mapping[Key, float], on_progress: Callable[[int], object]) -> None:
        """Digest these attempts again."""
        self._limits.update(limits)
        spans = [self._spans.get(key, range(self._tail.offset)) for key in limits]
        begin, end = min(each.start for each in spans), max(each.stop for each in spans)
        again = Reading(self._path, limits, quiet=True, only={run for run, _ in limits}, offset=begin)
        again.read_on(on_progress, until=end)
        redone = again.digests(limits)
        self._digests = {attempt: redone.get(attempt.key, old) for attempt, old in self._digests.items()}


def _settle(digests: set[Digest]) -> None:
    while digests:
        digests.pop().settle()
