"""The one reader of an attempt's events."""

from collections.abc import Iterator
from functools import partial

from eventbus import events as ev
from eventbus._record.decoding import Heartbeat
from eventbus._record.lines import Place
from eventbus._record.row_lines import without_rows_of_others
from eventbus._record.source import Source
from eventbus._record.summaries import Part, Position, position_of
from eventbus._state.attempts import Attempt
from eventbus._state.rows import Block, Item


class Cursor:
    """Gives each event after the start once, through all copies and parts, and goes on as the files grow or move."""

    def __init__(self) -> None:
        self._places: dict[Part, Place] = {}
        self._part: Part | None = None
        """The one that the last event came from."""
        self._position: Position | None = None

    @classmethod
    def at(cls, part: Part, place: Place, position: Position | None = None) -> "Cursor":
        cursor = cls()
        cursor._places[part], cursor._part, cursor._position = place, part, position
        return cursor

    def has_more(self, attempt: Attempt) -> bool:
        return any(self._has_news(part) for _, part in attempt.parts)

    def _has_news(self, part: Part) -> bool:
        if self._places.get(part, part.begin) >= part.end:
            return False
        if part is self._part or self._position is None:
            return True
        return part.last is not None and (part.last > self._position or not self._overlaps(part))

    def _overlaps(self, part: Part) -> bool:
        if self._part is None or self._position is None or part.first is None:
            return False
        return part.first < self._position or part.first == self._part.first

    def read(self, attempt: Attempt) -> Iterator[list[Item]]:
        """As far as the catalog has looked. The caller may stop after any list, and read on later."""
        source: Source
        part: Part
        for source, part in attempt.parts:
            if not self._has_news(part):
                continue
            thin = partial(without_rows_of_others, run=part.start.run)
            for records, place in source.records(self._places.get(part, part.begin), part.end, thin):
                own = [each for each in records if each.run == part.start.run and not isinstance(each, Heartbeat)]
                items = [each for each in own if type(each) is not ev.RunStart]
                if part is not self._part and self._overlaps(part):
                    items = self._unseen(items)
                self._places[part] = place
                if items:
                    self._part = part
                    self._position = next(filter(None, map(position_of, reversed(items))), self._position)
                    yield items

    def items(self, attempt: Attempt) -> Iterator[Item]:
        for items in self.read(attempt):
            yield from items

    def _unseen(self, items: list[Item]) -> list[Item]:
        """What follows the last event that another copy gave."""
        seen = self._position
        assert seen is not None
        for index, item in enumerate(items):
            if (position := position_of(item)) is not None and position > seen:
                if type(item) is Block:
                    places = zip(*item.places(), strict=True)
                    item = item.part(next(at for at, place in enumerate(places) if (*place, False) > seen))
                return [item, *items[index + 1 :]]
        return []
