"""The one reader of an attempt's events."""

from collections.abc import Iterator
from functools import partial, reduce

from eventbus import events as ev
from eventbus._record.decoding import Heartbeat
from eventbus._record.lines import Place
from eventbus._record.row_lines import without_rows_of_others
from eventbus._record.source import Source
from eventbus._record.summaries import NOWHERE, Part, Reach
from eventbus._state.attempts import Attempt
from eventbus._state.rows import Block, Item, first_of


class Cursor:
    """Gives each event after the start once, through all copies and parts, and goes on as the files grow or move."""

    def __init__(self) -> None:
        self._places: dict[Part, Place] = {}
        self._part: Part | None = None
        """The one that the last event came from."""
        self._reach = NOWHERE
        self._last: Item | None = None
        """The last that it gave, apart from remarks."""

    @classmethod
    def at(cls, part: Part, place: Place, reach: Reach | None = None) -> "Cursor":
        cursor = cls()
        cursor._places[part], cursor._part, cursor._reach = place, part, reach or NOWHERE
        return cursor

    @classmethod
    def after(cls, attempt: Attempt) -> "Cursor":
        """One that gives only what is still to come."""
        cursor = cls()
        for _, part in attempt.parts:
            cursor._places[part], cursor._part, cursor._reach = part.end, part, cursor._reach.joined(part.last)
        return cursor

    def has_more(self, attempt: Attempt) -> bool:
        return any(self._has_news(part) for _, part in attempt.parts)

    def _has_news(self, part: Part) -> bool:
        if self._places.get(part, part.begin) >= part.end:
            return False
        if part is self._part or self._part is None or part.last.is_beyond(self._reach):
            return True
        return part.first is not None and not self._overlaps(part)

    def _overlaps(self, part: Part) -> bool:
        if self._part is None or part.first is None:
            return False
        return part.first < self._reach.position or part.first == self._part.first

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
                if self._part is not None and part is not self._part:
                    items = self._unseen(items, part)
                self._places[part] = place
                if items:
                    self._part, self._reach = part, reduce(Reach.after, items, self._reach)
                    self._last = next((each for each in reversed(items) if not each.__traits__.is_remark), self._last)
                    yield items

    def items(self, attempt: Attempt) -> Iterator[Item]:
        for items in self.read(attempt):
            yield from items

    def _unseen(self, items: list[Item], part: Part) -> list[Item]:
        """What follows the last event that another part gave."""
        seen = self._reach
        for index, item in enumerate(items):
            if not item.__traits__.is_remark and not self._overlaps(part):
                return [*self._without_last_given(item), *items[index + 1 :]]
            if seen.after(item).is_beyond(seen):
                if type(item) is Block:
                    places = zip(*item.places(), strict=True)
                    item = item.part(next(at for at, place in enumerate(places) if (*place, False) > seen.position))
                return [item, *items[index + 1 :]]
        return []

    def _without_last_given(self, item: Item) -> list[Item]:
        """A part may begin with that very event, or with another that has the same time and step."""
        if self._last is None or _text_of_last(self._last) != _text_of_last(first_of(item)):
            return [item]
        return [item.part(1)] if type(item) is Block and len(item) > 1 else []


def _text_of_last(item: Item) -> str:
    """As text, since a NaN does not equal itself."""
    return (item.part(-1).events()[0] if isinstance(item, Block) else item).model_dump_json()
