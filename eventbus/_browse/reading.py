"""One event file, as far as it has been read."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path

from eventbus._browse.digest import Digest
from eventbus._recording.columns import Columns, decode_quickly, without_rows_of_others
from eventbus._recording.outline import Outline
from eventbus._recording.reading import Heartbeat, Record
from eventbus._recording.tail import Tail
from eventbus._state.attempts import Attempt, Key

_BYTES_BETWEEN_FOLDS = 4 * 2**20


class Reading:
    """It can be pickled, and goes on from there."""

    def __init__(
        self, path: Path, limits: Mapping[Key, float], *, quiet: bool = False, only: Collection[str] | None = None
    ) -> None:
        """`limits` has the last step that counts, for the attempts that a resume has partly repeated.

        With `only`, the steps of other attempts than those with these ids are passed over, which is quick.
        """
        self._path, self._limits, self._only = path.absolute(), dict(limits), only
        self._tail = Tail(path, quiet=quiet)
        self._start_over()

    def _start_over(self) -> None:
        self.digests: dict[Attempt, Digest] = {}
        self._outline, self._decoder = Outline(str(self._path)), self._tail.decoder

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
            if attempt not in self.digests:
                self.digests[attempt] = Digest(attempt.start, self._limits.get(attempt.key, math.inf))
            digest = self.digests[attempt]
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
        again = Reading(self._path, limits, quiet=True, only={run for run, _ in limits})
        again.read_on(on_progress, until=self._tail.offset)
        redone = {attempt.key: digest for attempt, digest in again.digests.items()}
        self.digests = {
            each: redone.get(each.key, old) if each.key in limits else old for each, old in self.digests.items()
        }


def _settle(digests: set[Digest]) -> None:
    while digests:
        digests.pop().settle()
